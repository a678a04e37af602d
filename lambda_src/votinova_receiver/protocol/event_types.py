"""Selections of event types: an exact type, a family such as `question.*`, or `*`."""

import difflib
from collections.abc import Iterable

from .contract import CATALOGUE

FAMILIES = sorted(
    {f"{name[:end]}.*" for name in CATALOGUE for end, letter in enumerate(name) if letter == "."}
)
SELECTORS = (*CATALOGUE, *FAMILIES, "*")


def selects(selectors: Iterable[str], event_type: str) -> bool:
    return any(
        event_type.startswith(selector[:-1]) if selector.endswith("*") else selector == event_type
        for selector in selectors
    )


def nearest(name: str, among: Iterable[str] = SELECTORS) -> str:
    return difflib.get_close_matches(name.lower(), list(among), n=1, cutoff=0)[0]
