"""`sessions list` prints a line for each session. `sessions show` prints one session in detail."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated

from rich.console import Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text
from typer import Argument, Option

from votinova_receiver.ledger.deliveries import Ledger
from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.tracking import Outcome, Remedy, Verdict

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
# Reading a small ledger whole takes fewer calls than one query for each session. These two limits
# say what counts as small: rows for each listed session, and rows in total.
ROWS_A_SESSION = 200
MOST_ROWS = 100_000
POLL_SECONDS = 2
_EVENT_WIDTH = len("10:40:00 question.results.finalized")
_CELL_WIDTH = len(Outcome.NOT_TRACKED)
_WAIT = Option(
    min=0,
    max=o.LARGEST,
    metavar="SECONDS",
    help="Wait up to this long for the session to end, and for its deliveries to be handled.",
)
_TO = Option(metavar="SUBSCRIPTION", help="Count only this subscription's deliveries.")
_SINCE = Option(
    metavar="TIME",
    help="Also show the deliveries since this time that have no session_id, such as a "
    "presentation's import.",
)
_REQUIRE = Option(
    metavar="SUBSCRIPTION",
    help="Exit 1 unless this subscription's records confirm that it handled the session. A queue "
    "target keeps no such records. Repeatable.",
)
_REQUIRE_OF_EACH = Option(
    metavar="SUBSCRIPTION",
    help="Mark each session that this subscription hasn't finished, and exit 1 if there is one. "
    "Until a session has ended or been quiet for a day, it is marked only if its work has "
    "failed or is overdue. Repeatable.",
)
# The columns: the times of the session's first and last delivery, its state, how many deliveries it
# has ("Rows"), how many are unfinished ("Outstanding"), how many expected event types never came
# from Votinova ("Missing"), and the session's id.
_HEADING = "First, UTC       Last        State  Rows Outstanding Missing Session"
_OUTSTANDING_OMITS = (
    '"Outstanding" leaves out subscriptions whose target records no results, such as a queue or a '
    "Lambda function that doesn't use this project's decorators."
)
_NOT_TRACKED = (
    f'"{Outcome.NOT_TRACKED}" means that the receiver can\'t see whether the target handled the '
    "event. Look in the target's own logs."
)


@dataclass
class _Conclusion:
    """The text that `sessions show` prints below its table of deliveries."""

    fault: str | None = None  # the reason why the command exits 1, if it does
    advice: list[str] = field(default_factory=list)
    # One warning for each target whose failed events this command can't read.
    unread: list[str] = field(default_factory=list)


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
        limit = _default_limit(as_json, since, names_a_subscription=bool(to or required))
    deployment = find(stack)
    surveyor = Surveyor(deployment, to, required)
    # Read one extra session, to learn whether the limit cut the list short.
    sessions = _sessions(surveyor, period, limit + 1 if limit else 0)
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
    if shown and not to:
        _mention_untracked_targets(surveyor.tracking)
    if marked:
        print_note(_about_the_marked(deployment, marked, required), "bold red")
    return not marked


def _default_limit(as_json: bool, since: str | None, names_a_subscription: bool) -> int:
    if as_json or (since and names_a_subscription):
        return 0
    return o.DEFAULT_LIMIT


def _mention_untracked_targets(tracking: Tracking) -> None:
    if len(tracking.tracked) < len(tracking.names):
        status = tracking.deployment.address.quoted("status")
        print_note(
            f"{_OUTSTANDING_OMITS} To check every subscription for dead letters, run {status}.",
            "dim",
        )


def _print_listed(session: Overview, problem: str | None, is_first: bool) -> None:
    if is_first:
        print_result(_HEADING, "bold")
    summary = session.summary()
    first = summary["first_at"][:16].replace("T", " ")
    last = summary["last_at"][5:16].replace("T", " ")
    line = text(f"{first} {last} {session.state:<7}{summary['delivery_count']:>4} ")
    undone = str(session.outstanding)
    if session.unknown:
        undone += f" + {session.unknown}?"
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
    """Yield the sessions that have a row in the period, newest first. A `limit` of 0 means all.

    Each overview covers all rows of its session, including the rows outside the period.
    """
    deployment = surveyor.tracking.deployment
    ledger = deployment.ledger
    o.warn_if_it_outlasts_the_ledger(period, deployment)
    if warning := surveyor.lost_rules():
        print_note(warning, "bold red")
    latest = _latest_rows(ledger, period, limit)
    already_read = _read_in_one_pass(ledger, latest.keys())
    for batch in batches(latest.values(), BATCH_SESSIONS):
        rows = {row.session_id: _rows_of_session(ledger, row, already_read) for row in batch}
        yield from (session for session in surveyor.survey(rows) if session.rows)


def _latest_rows(ledger: Ledger, period: Selection, limit: int) -> dict[str, Row]:
    """Return each session's latest row in the period, by session id and newest first."""
    latest: dict[str, Row] = {}
    for row in select(ledger, period, newest_first=True, page=PAGE_ROWS):
        if not row.session_id:
            continue
        latest.setdefault(row.session_id, row)
        if len(latest) == limit:
            break
    return latest


def _read_in_one_pass(ledger: Ledger, session_ids: Collection[str]) -> dict[str, list[Row]]:
    """Return the sessions' rows by session id, or an empty dict if the ledger is too large."""
    most_rows = min(ROWS_A_SESSION * len(session_ids), MOST_ROWS)
    rows = defaultdict[str, list[Row]](list)
    for number, row in enumerate(select(ledger, Selection(), page=PAGE_ROWS)):
        if number == most_rows:
            return {}
        if row.session_id in session_ids:
            rows[row.session_id].append(row)
    return rows


def _rows_of_session(ledger: Ledger, latest: Row, already_read: dict[str, list[Row]]) -> list[Row]:
    """Return all rows of the session that the row `latest` belongs to."""
    rows = already_read.get(latest.session_id)
    if not rows:
        rows = list(select(ledger, Selection(session_id=latest.session_id)))
    if any(row.key == latest.key for row in rows):
        return rows
    # DynamoDB indexes are eventually consistent, so `rows` can lack the newest row.
    return [*rows, latest]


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
    """Show each delivery of a session, and what each subscription did with it.

    Exits 1, and says why, if an event never arrived, hasn't been handled yet, or might be in a
    dead-letter queue.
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
            if live.is_started:
                # Put the conclusion on top, because Rich cuts off what doesn't fit the screen.
                live.update(Group(_last_line(session, conclusion), *_grids(session)), refresh=True)
            time.sleep(POLL_SECONDS)
        # On exit, Rich draws the live display in full and then erases it, but can't erase lines
        # that scrolled off the screen. Empty the display, or those lines would be printed twice.
        live.update("")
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
    """Return a session's rows, oldest first.

    If `period` is given, also include the rows of that period that belong to no session.
    """
    rows = list(select(deployment.ledger, Selection(session_id=id)))
    if rows and period:
        rows += (row for row in select(deployment.ledger, period) if not row.session_id)
    return sorted(rows, key=lambda row: row.entered_at)


def _grids(session: Overview) -> Iterator[Table]:
    """Yield tables with a row for each delivery and a column for each subscription.

    Columns that don't fit the screen go into further tables.
    """
    room = max(out.width, 80) - _EVENT_WIDTH
    all_names = {verdict.subscription for verdict in session.verdicts}
    width = min(max([_CELL_WIDTH, *map(len, all_names)]), room - 2)
    names_by_grid = list(batches(sorted(all_names), room // (width + 2)))
    if not names_by_grid:  # with no subscriptions, the deliveries are still shown
        names_by_grid = [[""]]
    for names in names_by_grid:
        events = Column(width=_EVENT_WIDTH, no_wrap=True)
        columns = (Column(text(name), width=width, no_wrap=True) for name in names)
        grid = Table(events, *columns, box=None, pad_edge=False)
        # Without a fixed width, Rich would shorten the cells on a narrow screen.
        grid.width = _EVENT_WIDTH + len(names) * (width + 2)
        for row in session.rows:
            outcomes = session.cells(row)
            is_published = row.state is State.PUBLISHED
            cells = [outcomes.get(name, "-") if is_published else row.state for name in names]
            event = text(f"{when(row.received_at)[11:19]} {row.event_type or '?'}")
            grid.add_row(event, *map(styled, cells))
        yield grid


def _remarks(tracking: Tracking, session: Overview) -> Iterator[str]:
    """Yield sentences that explain missing and unfinished work, and the commands to run."""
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
        yield from _remarks_on_consumer(tracking, session, name, now)


def _remarks_on_consumer(
    tracking: Tracking, session: Overview, name: str, now: float
) -> Iterator[str]:
    """Explain why the subscription `name` has unfinished deliveries, and how to finish them."""
    undone = [verdict for verdict in session.verdicts_of(name) if verdict.may_be_outstanding]
    reasons = (verdict.progress.why for verdict in undone if not _is_only_waiting(verdict, now))
    distinct_reasons = list(dict.fromkeys(reasons))
    for reason in distinct_reasons[:3]:
        yield f"{name}: {reason}"
    if gaps := [verdict for verdict in undone if verdict.progress.remedy is Remedy.REPLAY]:
        yield from Advice(tracking).replay(gaps)
    if redos := [verdict for verdict in undone if verdict.progress.remedy is Remedy.REDO_SESSION]:
        yield from Advice(tracking).redo_sessions(redos)


def _is_only_waiting(verdict: Verdict, now: float) -> bool:
    """Whether the delivery is unfinished only because more of the session's events must come.

    A `once_per_session` handler stores a session's early events until the rest arrive. If a stored
    event has expired, waiting is no longer enough.
    """
    receipt = verdict.progress.receipt
    if not verdict.progress.waits_for(now):
        return False
    return not (receipt and receipt.expired(now))


def _fault(session: Overview, wait: int | None, required: list[str]) -> str | None:
    """Return why `sessions show` should exit 1, or None."""
    if not session.own_rows:
        return f"The ledger has no delivery of the session {session.id}."
    if session.outstanding:
        return f"{session.outstanding:,} outstanding."
    if session.unknown:
        return (
            f"Deliveries not known to be done: {session.unknown:,}. A subscription's rule changed, "
            "so the consumer may never have been sent them. To get them handled, replay them."
        )
    if session.never_came:
        events = count(session.never_came, "expected event")
        return f"Nothing is outstanding, but {events} never came from Votinova."
    for name, _ in session.idle:
        return (
            f"The events that {name} needs reached the receiver, but were never sent to {name}, "
            "because its rule doesn't match them."
        )
    for name in required:
        if why := why_not_handled(session, name):
            return why
    if wait is not None and session.state != "ended":
        return "Nothing is outstanding, but the session hasn't ended."
    return None


def _dead_letters(tracking: Tracking, session: Overview) -> _Conclusion:
    """Check the dead-letter queue of each subscription that doesn't record its results.

    Any dead letter counts as a fault, because it might belong to this session.
    """
    unread: list[str] = []
    for rule in tracking.rules:
        if rule.name not in session.untracked:
            continue
        try:
            failed = failures.of(tracking.deployment, rule)
        except (failures.QueueIsGone, failures.QueueIsUnreadable) as error:
            return _Conclusion(str(error))
        if size := failed.letters:
            fault = f"{rule.name} has {count(size, 'dead letter')}, perhaps from this session."
            advice = failures.how_to_handle_letters(tracking.deployment, rule.name)
            return _Conclusion(fault, advice)
        unread += (
            f"The failure destination of {target} can't be read by this command."
            for target in failed.unread
        )
    return _Conclusion(unread=unread)


def _last_line(session: Overview, conclusion: _Conclusion) -> Text:
    if conclusion.fault:
        return text(conclusion.fault, "bold red")
    sentences = ["Nothing is outstanding."]
    for name in sorted(session.untracked):
        sentences.append(f"Not checked: whether {name} handled its events.")
    sentences += conclusion.unread
    return text(" ".join(sentences), "bold yellow" if conclusion.unread else "bold green")


def _delivery_as_data(session: Overview, row: Row) -> dict[str, object]:
    outcomes = session.cells(row).items()
    return {
        "id": row.ref,
        "event_type": row.event_type,
        "state": row.state,
        "received_at": when(row.received_at),
        "subscriptions": [{"subscription": to, "progress": outcome} for to, outcome in outcomes],
    }


def _print_json(tracking: Tracking, session: Overview, conclusion: _Conclusion) -> None:
    deliveries = [_delivery_as_data(session, row) for row in session.rows]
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
