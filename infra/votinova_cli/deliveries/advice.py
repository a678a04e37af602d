"""Puts a consumer's outcome into words, and gives the commands that fill a gap."""

import shlex
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby

from votinova_receiver.consumer.outcomes import Progress
from votinova_receiver.ledger.rows import Row, State

from ..deployed.deployment import Deployment
from ..deployed.outcomes import Attempted, Handling
from ..terminal import count
from .export import when

MOST_IDS = 20
_READ_FIRST = (
    "Some of this work may be done and not recorded, as after a timeout, or if the function no "
    "longer uses `once`. Read its log first. Only if it isn't done, run:"
)
UNTRACKED = (
    "has recorded no handler: it doesn't use `once`, hasn't had an event yet, fails before it gets "
    "there, or runs an earlier release"
)


def describe(it: Handling, each_handler: bool = False) -> str:
    function = f"The function {it.consumer.function}"
    if it.is_ignored:
        return f"{function} acts on sessions, and doesn't await this type."
    if it.progress is Progress.NOT_TRACKED:
        return f"{function} {UNTRACKED}. Its log says whether it handled this."
    if it.progress is not Progress.NO_RECORD:
        stories = map(story, it.handlers if each_handler or len(it.handlers) == 1 else ())
        return " ".join([f"In the function {it.consumer.function}.", *filter(None, stories)])
    if it.is_partial:
        return f"{function} hasn't passed it to each handler that takes such events."
    if it.row.state is State.PENDING:
        return "It isn't on the bus yet."
    if it.is_unknown:
        return f"{function} has no records from that time, so only its log can say."
    return f"It hasn't reached `once` in the function {it.consumer.function}."


def story(handler: Attempted) -> str:
    record = handler.record
    if handler.progress is Progress.WAITING:
        return "It waits for another event of the session; `sessions show` says which."
    if record is None or handler.progress not in (Progress.FAILED, Progress.RUNNING):
        return ""
    what = f"The redo {record.redo}" if record.redo else "It"
    tries = count(record.attempts or 1, "attempt")
    if handler.progress is Progress.RUNNING:
        return f"{what} is on attempt {record.attempts or 1}."
    if record.refused:
        return f"{record.refused} shares its records, so it can't act. Give it a name of its own."
    if record.error:
        return f"{what} raised {record.error} at {when(record.at)[:19]}Z, after {tries}."
    return (
        f"{what} timed out, crashed or couldn't record its end by {when(record.deadline)[:19]}Z, "
        f"after {tries}. The work may have finished."
    )


def can_be_filled(it: Handling) -> bool:
    """Whether it is known not to be done. No advice to send it again rests on less."""
    missed = it.progress is Progress.NO_RECORD and (it.is_partial or not it.is_unknown)
    return it.row.state is State.PUBLISHED and (missed or bool(it.failures))


def is_risky(it: Handling) -> bool:
    """Whether a copy could repeat work that was done and never recorded."""
    # Unless the function has started with `once` since, it may have handled this without.
    unseen = (
        not any(each.record for each in it.handlers) and it.consumer.loaded_at < it.row.received_at
    )
    return it.may_repeat or unseen or ran_out(it)


def ran_out(it: Handling) -> bool:
    return any(
        record and progress is Progress.FAILED and not (record.error or record.refused)
        for _, progress, record in it.handlers
    )


def fill(
    deployment: Deployment,
    in_order: Sequence[Handling],
    is_gap: Callable[[Handling], bool],
    by_time: bool = True,
) -> list[str]:
    """Sentences and commands. They send only the gaps, since the fix may rename a handler."""
    lines = []
    for risky, heading in ((False, "Once the cause is fixed, run:"), (True, _READ_FIRST)):
        keys = [_redo(it) if is_gap(it) and is_risky(it) == risky else None for it in in_order]
        for number, redo in enumerate(sorted({each for each in keys if each is not None})):
            runs = groupby(zip(keys, in_order, strict=True), lambda pair: pair[0])
            rows = [[it.row for _, it in run] for key, run in runs if key == redo]
            rows = rows if by_time else [[row] for run in rows for row in run]
            how = ["--redo", "--replay-id", redo] if redo else ["--skip-done"]
            start = deployment.command("replay", "--to", in_order[0].consumer.subscription, *how)
            lines += [*([] if number else [heading]), *_commands(start, rows)]
    return lines


def _redo(it: Handling) -> str:
    """Under its own id, a redo reaches each handler that hasn't finished it."""
    return max((each.redo for each in it.failures), default="")


def _commands(start: str, runs: list[list[Row]]) -> Iterator[str]:
    for run in runs:
        if len(run) > MOST_IDS:
            times = [each.entered_at for each in run]
            yield f"{start} --since {when(min(times))} --until {when(max(times))}"
    ids = [each.ref for run in runs if len(run) <= MOST_IDS for each in run]
    for position in range(0, len(ids), MOST_IDS):
        some = ids[position : position + MOST_IDS]
        dashes = ["--"] if any(each.startswith("-") for each in some) else []
        yield f"{start} {shlex.join(dashes + some)}"
