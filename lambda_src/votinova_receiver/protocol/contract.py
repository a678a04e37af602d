"""What Votinova documents about its webhooks, and how users choose among its event types."""

from collections.abc import Iterable

EVENT_HEADER = "X-Votinova-Event"
DELIVERY_ID_HEADER = "X-Votinova-Delivery-Id"
TIMESTAMP_HEADER = "X-Votinova-Timestamp"
SIGNATURE_HEADER = "X-Votinova-Signature"

SECRET_PREFIX = "whsec_"

# Votinova can add types at any time, so nothing refuses a delivery for being outside this list.
CATALOGUE = (
    "presentation.import.completed",
    "presentation.import.failed",
    "question.activated",
    "question.closed",
    "question.results.finalized",
    "report.ready",
    "session.ended",
    "session.paused",
    "session.resumed",
    "session.started",
)

RETRY_WAITS = (21, 45, 95, 171, 369, 732, 1480)
FAILURES_BEFORE_PAUSE = 10

# Ours, not Votinova's: what marks the deliveries that the command line makes up.
TEST_ID_PREFIX = "test-"
PROBE_TYPE = "votinova.probe"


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
    import difflib  # here, so that the receiver's cold start doesn't pay for it

    return difflib.get_close_matches(name.lower(), list(among), n=1, cutoff=0)[0]
