"""`sessions list`, and `sessions show` with its grid of deliveries against subscriptions."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from itertools import islice

from rich.console import Group
from rich.live import Live
from rich.text import Text

from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.tracking.outcomes import Outcome
from votinova_receiver.tracking.subscriptions import Rule

from ..choices import StackChoice
from ..deliveries import advice
from ..deliveries.export import when
from ..deliveries.listing import DEFAULT_LIMIT
from ..deployed import failures
from ..deployed.deployment import Deployment, find
from ..deployed.subscriptions import batches
from ..errors import UserError
from ..terminal import (
    as_argument,
    count,
    out,
    print_indented,
    print_json,
    print_note,
    print_result,
    styled,
    text,
)
from .overview import Overview, Surveyor

BATCH_SESSIONS = 100
PAGE_ROWS = 1000
# Reading this many rows in passing costs a fifth of the calls of asking for one session's.
ROWS_A_SESSION, MOST_ROWS = 200, 100_000


def list_sessions(stack: StackChoice, period: Selection, limit: int | None, as_json: bool) -> None:
    if limit is None:
        limit = 0 if as_json else DEFAULT_LIMIT
    sessions, shown = _sessions(find(stack), period, limit and limit + 1), 0
    for shown, session in enumerate(islice(sessions, limit or None), 1):
        it = session.summary()
        if as_json:
            print_json(it)
            continue
        if shown == 1:
            print_result("First, UTC       Last        State  Rows Outstanding Session", "bold")
        first, last = (it[name][:16].replace("T", " ") for name in ("first_at", "last_at"))
        print_result(
            text(f"{first} {last[5:]} {session.state:<7}{len(session.rows):>4} ")
            + text(f"{it['outstanding']:>11} ", "red" if it["outstanding"] else "green")
            + text(session.id)
        )
    if not shown:
        print_note("No sessions in that time.")
    elif next(sessions, None):
        print_note(f"Showing the newest {limit:,}. For all of them, pass --limit 0.", "dim")


def _sessions(deployment: Deployment, period: Selection, limit: int) -> Iterator[Overview]:
    """Each whole, even if the period cuts it."""
    ledger, latest = deployment.ledger, dict[str, Row]()
    for row in select(ledger, period, newest_first=True, page=PAGE_ROWS):
        if row.session_id and latest.setdefault(row.session_id, row) and len(latest) == limit:
            break

    # If these sessions are much of the ledger, it is quicker to read all of that.
    most, whole = min(ROWS_A_SESSION * len(latest), MOST_ROWS), defaultdict[str, list[Row]](list)
    for number, row in enumerate(select(ledger, Selection(), page=PAGE_ROWS)):
        if number == most:
            whole.clear()
            break
        if row.session_id in latest:
            whole[row.session_id].append(row)

    def rows_of(last: Row) -> list[Row]:
        id = last.session_id
        rows = whole.get(id) or list(select(ledger, Selection(session_id=id)))
        # The two indexes don't move in step.
        return rows if any(each.key == last.key for each in rows) else [*rows, last]

    surveyor = Surveyor(deployment)
    for batch in batches(latest.values(), BATCH_SESSIONS):
        found = surveyor.survey({row.session_id: rows_of(row) for row in batch})
        yield from (each for each in found if each.rows)


POLL_SECONDS = 2
_EVENT_WIDTH = len("question.results.finalized")
_LEFT_WIDTH = len("10:40:00 ") + _EVENT_WIDTH
_CELL_WIDTH = max(map(len, Outcome))


def show(stack: StackChoice, id: str, wait: int | None, required: list[str], as_json: bool) -> bool:
    if not id:
        raise UserError("The session's id can't be empty.")
    deployment, deadline = find(stack), time.monotonic() + (wait or 0)
    redraws = out.is_terminal and not as_json
    with (
        Live(console=out, transient=True, auto_refresh=False) if redraws else nullcontext() as live
    ):
        while True:
            rows = list(select(deployment.ledger, Selection(session_id=id)))
            surveyor = Surveyor(deployment)
            [it] = surveyor.survey({id: rows})
            untracked = (rule for rule in surveyor.rules if rule.name in it.untracked)
            fault = _fault(it, wait, required) or _dead_letters(deployment, untracked)
            if not fault or time.monotonic() >= deadline:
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


def _grid(it: Overview) -> Iterator[Text]:
    if not it.rows:
        return
    day = when(it.rows[0].received_at)[:10]
    yield text(f"Session {it.id}: {it.state}, {day}, UTC", "bold")
    for band in _bands(sorted({each.request.to for each in it.findings})):
        yield _columns(text(""), {name: text(name, "bold") for name in band}, band)
        for row in it.rows:
            cells = it.cells(row)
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
        yield f"Missing: {each}. Votinova's panel shows whether it was ever delivered."
    now = deployment.now()
    for (name, _), types in it.waits(now).items():
        yield f"{name} waits for {' and '.join(types)}."
    for row in it.rows:
        if row.state is not State.PUBLISHED:
            yield f"A delivery is {row.state}. To see why:"
            yield f"{deployment.command('deliveries', 'show')} {as_argument(row.ref)}"
    for name in sorted({each.request.to for each in it.findings if each.function}):
        its = [each for each in it.findings if each.request.to == name and not each.is_settled]
        reasons = (each.why for each in its if each.expired(now) or not each.awaited(now))
        yield from (f"{name}: {each}" for each in list(dict.fromkeys(reasons))[:3])
        yield from advice.fill(deployment, [each for each in its if each.is_gap], its)


def _fault(it: Overview, wait: int | None, required: list[str]) -> str | None:
    if not it.rows:
        return f"The ledger has no delivery of the session {it.id}."
    if it.outstanding:
        return f"{it.outstanding:,} outstanding."
    for name in required:
        if name in it.untracked or all(each.request.to != name for each in it.findings):
            return f"{name} isn't known to have handled any of it."
    if wait is not None and it.state != "ended":
        return "Nothing is outstanding, but the session hasn't ended."
    return None


def _dead_letters(deployment: Deployment, untracked: Iterable[Rule]) -> str | None:
    """Without receipts, there is no telling whose they are."""
    for rule in untracked:
        if size := failures.of(deployment, rule).letters:
            letters, redrive = count(size, "dead letter"), deployment.command("redrive", rule.name)
            return (
                f"{rule.name} has {letters}, perhaps of this session. Fix it, then run `{redrive}`."
            )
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
        | {"subscriptions": [{"subscription": to, "progress": at} for to, at in cells.items()]}
        for row, cells in zip(it.rows, map(it.cells, it.rows), strict=True)
    ]
    waits = [
        {"subscription": to, "handler": name, "types": types}
        for (to, name), types in it.waits(deployment.now()).items()
    ]
    more = {"deliveries": deliveries, "missing": it.missing, "waiting": waits, "problem": fault}
    print_json(it.summary() | more | {"remarks": list(_remarks(deployment, it))})
