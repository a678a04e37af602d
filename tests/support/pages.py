"""Reads the project's Markdown."""

import re
import textwrap

from tests.support.rig import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/*.md")]


def read(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, language):
    return list(map(textwrap.dedent, re.findall(rf"(?s)```{language}\n(.*?) *```", read(page))))


def section(page, heading):
    return re.search(rf"(?ms)^(#+) {re.escape(heading)}\n(.*?)(?=^\1 |^## |\Z)", read(page))[2]


def table(text):
    """The cells of each row below the first table's header."""
    lines = re.search(r"(?m)(^\|.*\n)+", text)[0].splitlines()[2:]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def quoted(text):
    return re.findall(r"`(.+?)`", text)
