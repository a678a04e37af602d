"""The code that the receipts' simulation deploys."""

from typing import NamedTuple

from tests.support.world import AFTER

MAX_AGE = 150  # between Lambda's first retry and its second
STEPS = """
@once_per_session(after=AFTER, subscription="Summary")
def summary(session):
    act("summary", session)

@once_per_session(after=["session.started", "session.ended"], subscription="Length")
def length(session):
    act("length", session)

@once(subscription="Bill")
def bill(event):
    act("bill", event)

@once(subscription="Display", max_age=timedelta(seconds=MAX_AGE))
def display(event):
    act("display", event)

@once(subscription="Outer")
def outer(event):
    bill(event)
    act("outer", event)

@once(NAMED)
def mail(event):
    act("mail", event)
"""
AWAITS = {"summary": AFTER, "length": ["session.started", "session.ended"], "whole": AFTER}


class Layout(NamedTuple):
    source: str
    steps: tuple[str, ...]
    with_max_age: tuple[str, ...] = ()
    is_tracked: bool = True


LAYOUTS = {
    "one handler": Layout("@once(NAME)\ndef handler(event): act('own', event)", ("own",)),
    "max_age": Layout(
        "@once(max_age=timedelta(seconds=MAX_AGE), NAME)\ndef handler(event): act('own', event)",
        ("own",),
        ("own",),
    ),
    "sessions": Layout(
        "@once_per_session(after=AFTER, NAME)\ndef handler(session): act('whole', session)",
        ("whole",),
    ),
    "steps": Layout(
        STEPS.replace("NAMED", "subscription='Mail'")
        + "@once(NAME)\ndef handler(event):\n"
        + " mail(event); outer(event); display(event); act('own', event)",
        ("mail", "bill", "outer", "display", "own"),
        ("display",),
    ),
    "session steps": Layout(
        STEPS.replace("NAMED", "subscription='Mail'")
        + "@once(NAME)\ndef handler(event): mail(event); summary(event); length(event)",
        ("mail", "summary", "length"),
        is_tracked=False,
    ),
    "dispatcher": Layout(
        STEPS.replace("NAMED", "")
        + "def handler(payload, context):\n"
        + " for step in (mail, bill): step(payload, context)",
        ("mail", "bill"),
        is_tracked=False,
    ),
}
# What "sessions" becomes once its handler stops waiting for the report.
SHORTER = Layout(LAYOUTS["sessions"].source.replace("AFTER", "AFTER[:1]"), ("whole",))
# What a dispatcher becomes, once its user has followed the advice.
CURED = Layout(
    STEPS.replace("NAMED", "")
    + "@once(subscription='New')\ndef handler(event): mail(event); bill(event); act('own', event)",
    ("mail", "bill", "own"),
)
