"""Each page links a term to the glossary where the page first uses that term."""

import re

import pytest

from tests.support.pages import PAGES, read

# The glossary's headings, and the words that count as a use of each.
TERMS = {
    "Delivery": r"deliver(?:y|ies)",
    "Receiver": r"receivers?",
    "Ledger": r"ledger",
    "Retention": r"retention",
    "Event": r"events?(?! (?:loop|source|bus))",
    "Pending": r"pending",
    "Held": r"held",
    "Sweeper": r"sweeper",
    "Heartbeat": r"heartbeat",
    "Probe": r"probes?",
    "Endpoint name": r"endpoint\sname",
    "Session": r"sessions?(?!\shandler)",
    "Subscription": r"subscriptions?",
    "Dead letter": r"dead\sletters?|redrive",
    "Replay": r"replay(?:s|ed)?|backfill",
    "Idempotency key": r"idempotency\skeys?",
    "Consumer": r"consumers?(?!\sAPI)",
    "Consumer API": r"consumer\sAPI",
    "Entry point": r"entry\spoint",
    "Session handler": r"session\shandlers?",
    "Receipt": r"receipts?",
    "Redo": r"redos?",
    "Tracked": r"tracked",
    "Audit": r"audits?",
    "Deadline": r"deadlines?",
    "Dismiss": r"dismiss(?:ed|als?)?",
    "Settled": r"settled",
}
# These words also have their everyday meanings, so no pattern can tell when they need a link.
EVERYDAY_WORDS = {"Step", "Task"}
MANUAL = [page for page in PAGES if page.stem not in ("CHANGELOG", "glossary")]
LINK = r"\[[^]]*\]\([^)]*\)"
# Code, headings, quoted output, names in italics, and a table's header.
NO_PROSE = r"(?ms)```.*?```|`[^`]*`|^[#>][^\n]*|(?<!\*)\*[A-Z][^*]*\*(?!\*)|^\|[^\n]*\n\| ---"


def anchor_of(term):
    return term.lower().replace(" ", "-")


def blanked(pattern, text):
    return re.sub(pattern, lambda found: " " * len(found[0]), text)


def first_use_without_a_link(term, text):
    """Return the match for the term's first use, unless the glossary's link comes earlier."""
    prose = blanked(LINK, blanked(NO_PROSE, text))
    use = re.search(rf"(?i)(?<![\w-])(?:{TERMS[term]})(?![\w-])", prose)
    if use and f"glossary.md#{anchor_of(term)})" not in text[: use.start()]:
        return use
    return None


def test_every_term_of_the_glossary_is_checked():
    assert set(re.findall(r"(?m)^### (.*)", read("docs/glossary.md"))) == {*TERMS, *EVERYDAY_WORDS}


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: f"{page.parent.name}/{page.name}")
def test_a_page_links_each_term_where_it_first_uses_the_term(page):
    assert [term for term in TERMS if first_use_without_a_link(term, read(page))] == []
