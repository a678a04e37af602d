"""What Votinova documents about its webhooks, and how users choose among its event types."""

from collections.abc import Iterable

EVENT_HEADER = "X-Votinova-Event"
DELIVERY_ID_HEADER = "X-Votinova-Delivery-Id"
TIMESTAMP_HEADER = "X-Votinova-Timestamp"
SIGNATURE_HEADER = "X-Votinova-Signature"

SECRET_PREFIX = "whsec_"

# The event types that Votinova documents. It can add more at any time, so the receiver also accepts
# types that aren't listed here.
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

# The next two constants are this project's own, not Votinova's. They mark the test deliveries and
# the probes (health checks) that the command line sends.
TEST_ID_PREFIX = "test-"
PROBE_TYPE = "votinova.probe"


def _families_of(event_type: str) -> list[str]:
    """Return the wildcards that cover a type: "a.*" and "a.b.*" for the type "a.b.c"."""
    return [f"{event_type[:end]}.*" for end, letter in enumerate(event_type) if letter == "."]


FAMILIES = sorted({family for event_type in CATALOGUE for family in _families_of(event_type)})
SELECTORS = (*CATALOGUE, *FAMILIES, "*")


def selects(selectors: Iterable[str], event_type: str) -> bool:
    return any(
        event_type.startswith(selector[:-1]) if selector.endswith("*") else selector == event_type
        for selector in selectors
    )


def nearest(name: str, among: Iterable[str] = SELECTORS) -> str:
    import difflib  # imported here to keep it out of the receiver's cold start

    return difflib.get_close_matches(name.lower(), list(among), n=1, cutoff=0)[0]
