"""`sessions show`: a grid of a session's deliveries against the subscriptions."""

import time
from collections.abc import Iterator
from contextlib import nullcontext

from rich.console import Group
from rich.live import Live
from rich.text import Text

from votinova_receiver.consumer.outcomes import Progress
from votinova_receiver.ledger.rows import State
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.times import millis

from ..choices import StackChoice
from ..deliveries import advice
from ..deliveries.export import when
from ..deployed.deployment import Deployment, find
from ..errors import UserError
from ..terminal import (
    as_argument,
    count,
    out,
    print_indented,
    print_json,
    print_result,
    styled,
    text,
)
from .overview import Overview, Surveyor

POLL_SECONDS = 2
# A function says that it uses `once` with its first event, so until then it looks untracked.
FIRST_EVENT_SECONDS = 60
_EVENT_WIDTH = len("question.results.finalized")
_LEFT_WIDTH = len("10:40:00 ") + _EVENT_WIDTH
_WORTH_A_WORD = (Progress.FAILED, Progress.NO_RECORD, Progress.NOT_TRACKED)
_CELL_WIDTH = max(map(len, Progress))


def run(stack: StackChoice, id: str, wait: int | None, required: list[str], as_json: bool) -> bool:
    if not id:
        raise UserError("The session's id can't be empty.")
    deployment, deadline = find(stack), time.monotonic() + (wait or 0)
    redraws = out.is_terminal and not as_json
    with (
        Live(console=out, transient=True, auto_refresh=False) if redraws else nullcontext() as live
    ):
        while True:
            rows = list(select(deployment.ledger, Selection(session_id=id)))
            it = Surveyor(deployment).survey(id, rows)
            fault = _fault(it, wait, required)
            is_over = not fault and not _may_yet_be_tracked(deployment, it)
            if is_over or time.monotonic() >= deadline:
                break
            if live:  # the verdict first, since a long grid is cut off at the screen's end
                live.update(Group(_verdict(it, fault), *_grid(it)), refresh=True)
            time.sleep(POLL_SECONDS)
        if live:  # it would leave behind what doesn't fit the screen
            live.update("")
    if as_json:
        _print_json(deployment, it, fault)
        return not fault
    for line in _grid(it):
        print_result(line)
    for sentence in _remarks(deployment, it):
        print_indented(sentence, 0)
    print_result(_verdict(it, fault))
    return not fault


def _may_yet_be_tracked(deployment: Deployment, it: Overview) -> bool:
    recently = millis(deployment.now() - FIRST_EVENT_SECONDS)
    return any(
        not its[0].consumer.writers and its[0].row.published_at > recently for its in it.handlings
    )


def _grid(it: Overview) -> Iterator[Text]:
    if not it.lines:
        return
    day = when(it.lines[0].row.received_at)[:10]
    yield text(f"Session {it.id}: {it.state}, {day}, UTC", "bold")
    for band in _bands(sorted({name for line in it.lines for name in line.cells})):
        yield _columns(text(""), {name: text(name, "bold") for name in band}, band)
        for row, cells in it.lines:
            left = text(f"{when(row.received_at)[11:19]} {row.event_type or '?'}")
            if row.state is State.PUBLISHED:
                yield _columns(left, {name: styled(cells.get(name, "-")) for name in band}, band)
            else:
                yield _columns(left, {"": styled(row.state)}, {"": _CELL_WIDTH})


def _bands(names: list[str]) -> list[dict[str, int]]:
    """Each column's width, in as many grids as it takes to fit the screen."""
    room, bands = max(out.width, 80) - _LEFT_WIDTH, [dict[str, int]()]
    for name in names:
        width = min(max(len(name), _CELL_WIDTH), room - 2)
        if sum(each + 2 for each in (*bands[-1].values(), width)) > room:
            bands.append({})
        bands[-1][name] = width
    return bands


def _columns(left: Text, cells: dict[str, Text], widths: dict[str, int]) -> Text:
    left.truncate(_LEFT_WIDTH, overflow="ellipsis", pad=True)
    for name, cell in cells.items():
        cell.truncate(widths[name], overflow="ellipsis", pad=True)
    line = Text("  ").join([left, *cells.values()])
    line.rstrip()
    return line


def _remarks(deployment: Deployment, it: Overview) -> Iterator[str]:
    for each in it.missing:
        yield f"Missing: {each}. Look for it in Votinova's panel, and resend it."
    for wait in it.waits:
        yield f"{wait.subscription} waits for {' and '.join(wait.types) or 'a replay'}."
        for id in wait.earlier:
            yield "One came before its records began. If the session's work wasn't done then, run:"
            replay = deployment.command("replay", "--to", wait.subscription, "--skip-done")
            yield f"{replay} {as_argument(id)}"
    for row, _ in it.lines:
        if row.state is not State.PUBLISHED:
            yield f"A delivery is {row.state}. To see why:"
            yield f"{deployment.command('deliveries', 'show')} {as_argument(row.ref)}"
    for its in it.handlings:
        name = its[0].consumer.subscription
        stories = (
            advice.describe(each, each_handler=True)
            for each in its
            if each.progress in _WORTH_A_WORD and not each.is_ignored
        )
        yield from (f"{name}: {each}" for each in list(dict.fromkeys(stories))[:3])
        # By id, since a span of time would take in other sessions' deliveries.
        yield from advice.fill(deployment, its, advice.can_be_filled, by_time=False)


def _fault(it: Overview, wait: int | None, required: list[str]) -> str | None:
    if not it.lines:
        return f"The ledger has no delivery of the session {it.id}."
    if it.outstanding:
        return f"{it.outstanding:,} outstanding."
    for name in required:
        if name in it.untracked or not any(name in cells for _, cells in it.lines):
            return f"{name} isn't known to have handled any of it."
    if wait is not None and it.state != "ended":
        return "Nothing is outstanding, but the session hasn't ended."
    return None


def _verdict(it: Overview, fault: str | None) -> Text:
    if fault:
        return text(fault, "bold red")
    untracked = it.untracked
    but = f", but {count(len(untracked), 'subscription')} can't be tracked" if untracked else ""
    return text(f"Nothing is outstanding{but}.", "bold green")


def _print_json(deployment: Deployment, it: Overview, fault: str | None) -> None:
    deliveries = [
        {"id": row.ref, "event_type": row.event_type, "state": row.state}
        | {"received_at": when(row.received_at)}
        | {"subscriptions": [{"subscription": name, "progress": at} for name, at in cells.items()]}
        for row, cells in it.lines
    ]
    waits = [
        dict(zip(("subscription", "handler", "types"), each, strict=False)) for each in it.waits
    ]
    more = {"deliveries": deliveries, "missing": it.missing, "waiting": waits, "problem": fault}
    print_json(it.summary() | more | {"remarks": list(_remarks(deployment, it))})
