"""`sessions list`, and `sessions show` with its grid of deliveries against subscriptions."""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated

from rich.console import Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text
from typer import Argument, Option

from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.tracking import Outcome, Remedy

from .. import options as o
from .. import terminal
from ..deliveries.advice import Advice
from ..deliveries.export import when
from ..deployed import failures
from ..deployed.deployment import Deployment, StackChoice, find
from ..deployed.subscriptions import batches
from ..deployed.tracking import Tracking
from ..errors import UserError
from ..terminal import count, out, print_json, print_note, print_result, styled, text
from .overview import Overview, Surveyor
from .required import problem_in_listing, why_not_handled

BATCH_SESSIONS = 100
PAGE_ROWS = 1000
# A session's rows can come from a query for each session, or from one pass over the whole ledger.
# That pass takes fewer calls, unless the ledger is large. So it is given up after this many rows
# for each listed session, or this many in all.
ROWS_A_SESSION, MOST_ROWS = 200, 100_000
POLL_SECONDS = 2
_EVENT_WIDTH, _CELL_WIDTH = len("10:40:00 question.results.finalized"), len(Outcome.NOT_TRACKED)
_WAIT = Option(min=0, max=o.LARGEST, metavar="SECONDS", help="Wait for it to end with all done.")
_TO = Option(metavar="SUBSCRIPTION", help="Count only this one.")
_SINCE = Option(metavar="TIME", help="Also take the deliveries without a session from then on.")
_REQUIRE = Option(
    metavar="SUBSCRIPTION",
    help="Fail unless this subscription is known to have handled the session. Repeatable.",
)
_REQUIRE_OF_EACH = Option(
    metavar="SUBSCRIPTION",
    help="Mark the sessions in which this subscription has failed, or which are over and which it "
    "isn't known to have finished, and exit 1. With --since, there is no default limit. "
    "Repeatable.",
)
_HEADING = "First, UTC       Last        State  Rows Outstanding Missing Session"
_OUTSTANDING_OMITS = '"Outstanding" leaves out what queues and plain functions did with the events.'
_NOT_TRACKED = (
    f'"{Outcome.NOT_TRACKED}" means that the receiver can\'t see whether the target handled the '
    "event. Look in the target's own logs."
)


@dataclass
class _Conclusion:
    """What `sessions show` says below its grid."""

    fault: str | None = None  # why it exits 1
    advice: list[str] = field(default_factory=list)
    unread: list[str] = field(default_factory=list)  # a sentence for each unread place of failures


@o.examples(
    "sessions list",
    "sessions list --since 1w --to Summary --json",
    "sessions list --since 1d --require Export",
)
def list_sessions(
    *,
    since: o.Since = None,
    until: o.Until = None,
    to: Annotated[o.Text, _TO] = None,
    require: Annotated[o.Texts, _REQUIRE_OF_EACH] = None,
    limit: o.Limit = None,
    as_json: o.Json = False,
    stack: StackChoice,
) -> bool:
    """List the sessions that had a delivery in a period, newest first."""
    period = o.Filters(since, until).selection()
    required = require or []
    if limit is None:
        limit = 0 if as_json or (since and (to or required)) else o.DEFAULT_LIMIT
    deployment = find(stack)
    surveyor = Surveyor(deployment, to, required)
    sessions = _sessions(surveyor, period, limit and limit + 1)
    shown = 0
    marked: list[str] = []
    for shown, session in enumerate(islice(sessions, limit or None), 1):
        problem = problem_in_listing(surveyor.tracking, session, required)
        if problem:
            marked.append(session.id)
        if as_json:
            print_json(session.summary() | {"problem": problem})
        else:
            _print_listed(session, problem, is_first=shown == 1)
    if not shown:
        print_note("No sessions in that time.")
    elif next(sessions, None):
        print_note(f"Showing the newest {limit:,}. For all of them, pass --limit 0.", "dim")
    if shown and not to and len(surveyor.tracking.tracked) < len(surveyor.tracking.names):
        status = deployment.address.quoted("status")
        print_note(f"{_OUTSTANDING_OMITS} For their dead letters, run {status}.", "dim")
    if marked:
        print_note(_about_the_marked(deployment, marked, required), "bold red")
    return not marked


def _print_listed(session: Overview, problem: str | None, is_first: bool) -> None:
    if is_first:
        print_result(_HEADING, "bold")
    summary = session.summary()
    first = summary["first_at"][:16].replace("T", " ")
    last = summary["last_at"][5:16].replace("T", " ")
    line = text(f"{first} {last} {session.state:<7}{summary['delivery_count']:>4} ")
    undone = f"{session.outstanding}{f' + {session.unknown}?' if session.unknown else ''}"
    line += text(f"{undone:>11} ", "green" if undone == "0" else "red")
    line += text(f"{session.never_came:>7} ", "yellow" if session.never_came else "dim")
    print_result(line + text(session.id) + text(" (test)" if summary["test"] else "", "dim"))
    if problem:
        print_result(f"  Problem: {problem}", "red")


def _about_the_marked(deployment: Deployment, ids: list[str], required: list[str]) -> str:
    options = (word for name in required for word in ("--require", name))
    command = deployment.address.command("sessions", "show", *options, ids=ids[:1])
    amount = count(len(ids), "session has", "sessions have")
    return f"{amount} a problem. To see the newest, run `{command}`."


def _sessions(surveyor: Surveyor, period: Selection, limit: int) -> Iterator[Overview]:
    """The sessions with a row in the period, each with all of its rows."""
    deployment = surveyor.tracking.deployment
    ledger = deployment.ledger
    latest: dict[str, Row] = {}
    o.warn_if_it_outlasts_the_ledger(period, deployment)
    if warning := surveyor.lost_rules():
        print_note(warning, "bold red")
    for row in select(ledger, period, newest_first=True, page=PAGE_ROWS):
        if row.session_id and latest.setdefault(row.session_id, row) and len(latest) == limit:
            break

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
        # The index by session may lag behind the one by time.
        return rows if any(each.key == last.key for each in rows) else [*rows, last]

    for batch in batches(latest.values(), BATCH_SESSIONS):
        found = surveyor.survey({row.session_id: rows_of(row) for row in batch})
        yield from (each for each in found if each.rows)


@o.examples("sessions show 68b2e3d4c5f607182930a5bc", "sessions show s1 --wait 120")
def show_session(
    *,
    id: Annotated[str, Argument(metavar="ID")],
    wait: Annotated[int | None, _WAIT] = None,
    require: Annotated[o.Texts, _REQUIRE] = None,
    since: Annotated[o.Text, _SINCE] = None,
    as_json: o.Json = False,
    stack: StackChoice,
) -> bool:
    """Show a session's deliveries against the subscriptions.

    Exits 1, and says why, if an event is missing or unfinished, or may be a dead letter.
    """
    if not id:
        raise UserError("The session's id can't be empty.")
    period = None if since is None else o.Filters(since).selection()
    required = require or []
    deployment = find(stack)
    deadline = time.monotonic() + (wait or 0)
    live = Live(console=out, transient=True, auto_refresh=False)
    with live if out.is_terminal and not as_json else nullcontext():
        while True:
            rows = _rows(deployment, id, period)
            surveyor = Surveyor(deployment, required=required)
            [session] = surveyor.survey({id: rows})
            fault = surveyor.lost_rules() or _fault(session, wait, required)
            conclusion = _Conclusion(fault) if fault else _dead_letters(surveyor.tracking, session)
            if not conclusion.fault or time.monotonic() >= deadline:
                break
            if live.is_started:  # the last line first, since the screen's end cuts a long grid off
                live.update(Group(_last_line(session, conclusion), *_grids(session)), refresh=True)
            time.sleep(POLL_SECONDS)
        live.update("")  # or it would leave behind what doesn't fit the screen
    if as_json:
        _print_json(surveyor.tracking, session, conclusion)
    else:
        _print_session(surveyor.tracking, session, conclusion)
    return not conclusion.fault


def _print_session(tracking: Tracking, session: Overview, conclusion: _Conclusion) -> None:
    if session.own_rows:
        day = when(session.own_rows[0].received_at)[:10]
        print_result(f"Session {session.id}: {session.state}, {day}, UTC", "bold")
        out.print(*_grids(session), crop=False)
    if session.untracked:
        terminal.print_indented(_NOT_TRACKED, 0, "dim")
    for sentence in (*_remarks(tracking, session), *conclusion.advice):
        terminal.print_indented(sentence, 0)
    print_result(_last_line(session, conclusion))


def _rows(deployment: Deployment, id: str, period: Selection | None) -> list[Row]:
    """A session's rows, and the rows of the period that have no session."""
    rows = list(select(deployment.ledger, Selection(session_id=id)))
    if rows and period:
        rows += (row for row in select(deployment.ledger, period) if not row.session_id)
    return sorted(rows, key=lambda row: row.entered_at)


def _grids(session: Overview) -> Iterator[Table]:
    """As many as it takes to fit the subscriptions on a screen of at least 80 columns."""
    room = max(out.width, 80) - _EVENT_WIDTH
    all_names = {verdict.subscription for verdict in session.verdicts}
    width = min(max([_CELL_WIDTH, *map(len, all_names)]), room - 2)
    for names in list(batches(sorted(all_names), room // (width + 2))) or [[""]]:
        events = Column(width=_EVENT_WIDTH, no_wrap=True)
        columns = (Column(text(name), width=width, no_wrap=True) for name in names)
        grid = Table(events, *columns, box=None, pad_edge=False)
        grid.width = _EVENT_WIDTH + len(names) * (width + 2)  # or a narrow screen would cut cells
        for row in session.rows:
            outcomes, is_out = session.cells(row), row.state is State.PUBLISHED
            cells = [outcomes.get(name, "-") if is_out else row.state for name in names]
            event = text(f"{when(row.received_at)[11:19]} {row.event_type or '?'}")
            grid.add_row(event, *map(styled, cells))
        yield grid


def _remarks(tracking: Tracking, session: Overview) -> Iterator[str]:
    deployment = tracking.deployment
    for event_type in session.missing:
        yield f"Missing: {event_type}. Votinova's panel shows whether it was ever delivered."
    now = deployment.now()
    for (name, _), types in session.waits(now).items():
        yield f"{name} waits for {' and '.join(types)}."
    for row in session.rows:
        if row.state is not State.PUBLISHED:
            yield f"A delivery is {row.state}. To see why:"
            yield deployment.address.command("deliveries", "show", ids=[row.ref])
    for name in tracking.tracked:
        undone = [
            it for it in session.verdicts if it.subscription == name and it.may_be_outstanding
        ]
        # A plain wait has had its sentence above.
        unsaid = (it.progress for it in undone)
        reasons = (
            it.why
            for it in unsaid
            if not it.waits_for(now) or (it.receipt and it.receipt.expired(now))
        )
        yield from (f"{name}: {why}" for why in list(dict.fromkeys(reasons))[:3])
        if gaps := [it for it in undone if it.progress.remedy is Remedy.REPLAY]:
            yield from Advice(tracking).replay(gaps)
        if redos := [it for it in undone if it.progress.remedy is Remedy.REDO_SESSION]:
            yield from Advice(tracking).redo_sessions(redos)


def _fault(session: Overview, wait: int | None, required: list[str]) -> str | None:
    if not session.own_rows:
        return f"The ledger has no delivery of the session {session.id}."
    if session.outstanding:
        return f"{session.outstanding:,} outstanding."
    if session.unknown:
        return f"{session.unknown:,} not done, and perhaps never sent, as a subscription changed."
    if session.never_came:
        return f"Nothing is outstanding, but {count(session.never_came, 'event')} never came."
    for name, _ in session.idle:
        return f"What {name} awaits has come, but its rule doesn't take that."
    for name in required:
        if why := why_not_handled(session, name):
            return why
    if wait is not None and session.state != "ended":
        return "Nothing is outstanding, but the session hasn't ended."
    return None


def _dead_letters(tracking: Tracking, session: Overview) -> _Conclusion:
    """A target without receipts has no outcomes, so any of its letters may be this session's."""
    unread: list[str] = []
    for rule in tracking.rules:
        if rule.name not in session.untracked:
            continue
        try:
            found = failures.of(tracking.deployment, rule)
        except (failures.QueueIsGone, failures.QueueIsUnreadable) as error:
            return _Conclusion(str(error))
        if size := found.letters:
            fault = f"{rule.name} has {count(size, 'dead letter')}, perhaps of this session."
            advice = failures.how_to_handle_letters(tracking.deployment, rule.name)
            return _Conclusion(fault, advice)
        unread += (f"The failures of {whose} can't be read." for whose in found.unread)
    return _Conclusion(unread=unread)


def _last_line(session: Overview, conclusion: _Conclusion) -> Text:
    if conclusion.fault:
        return text(conclusion.fault, "bold red")
    sentences = ["Nothing is outstanding."]
    for name in sorted(session.untracked):
        sentences.append(f"Not checked: whether {name} handled its events.")
    sentences += conclusion.unread
    return text(" ".join(sentences), "bold yellow" if conclusion.unread else "bold green")


def _print_json(tracking: Tracking, session: Overview, conclusion: _Conclusion) -> None:
    deliveries = [
        {"id": row.ref, "event_type": row.event_type, "state": row.state}
        | {"received_at": when(row.received_at)}
        | {"subscriptions": [{"subscription": to, "progress": at} for to, at in cells.items()]}
        for row, cells in zip(session.rows, map(session.cells, session.rows), strict=True)
    ]
    waits = [
        {"subscription": to, "handler": name, "types": types}
        for (to, name), types in session.waits(tracking.deployment.now()).items()
    ]
    more = {
        "deliveries": deliveries,
        "missing": session.missing,
        "waiting": waits,
        "problem": conclusion.fault,
        "remarks": [*_remarks(tracking, session), *conclusion.advice, *conclusion.unread],
    }
    print_json(session.summary() | more)
