"""Puts a consumer's outcome into words, and gives the commands that fill a gap."""

import shlex
from collections import defaultdict
from collections.abc import Sequence

from votinova_receiver.consumer.outcomes import Progress
from votinova_receiver.ledger.rows import State

from ..deployed.deployment import Deployment
from ..deployed.outcomes import Attempted, Handling
from ..terminal import count
from .export import when

MOST_IDS = 20
UNTRACKED = (
    "has recorded no handler: it doesn't use `once`, hasn't had an event yet, fails before it gets "
    "there, or runs an earlier release"
)


def describe(it: Handling) -> str:
    function = f"The function {it.consumer.function}"
    if it.progress is Progress.NOT_TRACKED:
        return f"{function} {UNTRACKED}. Its log says whether it handled this."
    if it.progress is not Progress.NO_RECORD:
        alone = story(it.handlers[0]) if len(it.handlers) == 1 else ""
        return f"In the function {it.consumer.function}. {alone}".strip()
    if it.row.state is State.PENDING:
        return "It isn't on the bus yet."
    if it.is_unknown:
        return f"{function} has no records from that time, so only its log can say."
    return f"It hasn't reached `once` in the function {it.consumer.function}."


def story(handler: Attempted) -> str:
    record = handler.record
    if record is None or handler.progress not in (Progress.FAILED, Progress.RUNNING):
        return ""
    what = f"The redo {record.redo}" if record.redo else "It"
    tries = count(record.attempts or 1, "attempt")
    if handler.progress is Progress.RUNNING:
        return f"{what} is on attempt {record.attempts or 1}."
    if record.error:
        return f"{what} raised {record.error} at {when(record.at)[:19]}Z, after {tries}."
    return (
        f"{what} timed out, crashed or couldn't record its end by {when(record.deadline)[:19]}Z, "
        f"after {tries}. The work may have finished."
    )


def can_be_filled(it: Handling) -> bool:
    """Whether it is known not to be done. No advice to send it again rests on less."""
    missed = it.progress is Progress.NO_RECORD and not it.is_unknown
    return it.row.state is State.PUBLISHED and (missed or bool(it.failures))


def is_risky(it: Handling) -> bool:
    """Whether a copy could repeat work that was done and never recorded."""
    return it.may_repeat or any(
        record and progress is Progress.FAILED and not record.error
        for _, progress, record in it.handlers
    )


def fill(deployment: Deployment, gaps: Sequence[Handling], since: int | None = None) -> list[str]:
    """Sentences and commands. `since` is a time from which all can safely be sent again."""
    sure = [each for each in gaps if not is_risky(each)]
    unsure = [each for each in gaps if is_risky(each)]
    lines = []
    if sure:
        lines += ["Once the cause is fixed, run:", *_commands(deployment, sure, since)]
    if unsure:
        lines += [
            "Some of this work may be done and not recorded, so read the function's log first. "
            "Only if it isn't, run:",
            *_commands(deployment, unsure, None),
        ]
    return lines


def _commands(deployment: Deployment, gaps: Sequence[Handling], since: int | None) -> list[str]:
    by_redo = defaultdict(list)
    for gap in gaps:
        # Under its own id, a redo reaches only the handlers that haven't finished it.
        for redo in {each.redo for each in gap.failures} or {""}:
            by_redo[redo].append(gap.row.ref)
    lines = []
    for redo, ids in sorted(by_redo.items()):
        how = ["--redo", "--replay-id", redo] if redo else ["--skip-done"]
        start = deployment.command("replay", "--to", gaps[0].consumer.subscription, *how)
        if len(ids) > MOST_IDS and since is not None and not redo:
            lines.append(f"{start} --since {when(since)}")
            continue
        dashes = ["--"] if any(each.startswith("-") for each in ids[:MOST_IDS]) else []
        lines.append(f"{start} {shlex.join(dashes + ids[:MOST_IDS])}")
        if len(ids) > MOST_IDS:
            lines.append(f"Then ask again, for the other {len(ids) - MOST_IDS:,}.")
    return lines
