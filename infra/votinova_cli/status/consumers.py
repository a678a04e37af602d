"""What each tracked consumer has failed on or is overdue with, however old the delivery is."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from votinova_receiver.bus.envelope import selectors_of
from votinova_receiver.bus.rules import batches_by_time, would_take
from votinova_receiver.ledger.rows import Row
from votinova_receiver.ledger.schema import Key
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.protocol.contract import selects
from votinova_receiver.times import LAST_DATE, millis
from votinova_receiver.tracking.bookmarks import Bookmark
from votinova_receiver.tracking.outcomes import Outcome, Remedy, to_the_second, why_untracked
from votinova_receiver.tracking.requests import Announcement, read_announcements
from votinova_receiver.tracking.verdicts import Duty, Verdict, in_ledger, verdicts
from votinova_receiver.tracking.watches import Watch, new_announcements

from ..deliveries.advice import Advice
from ..deployed.deployment import Deployment
from ..deployed.tracking import Tracking
from ..terminal import count, duration, progress, text
from .check import RESTORE, Line, Survey, guarded, note, ok, problem

NAMED_ROWS = 3
# Once a consumer has a problem, reading on only refines a count. So it stops at either of these.
MOST_PROBLEMS, MOST_ROWS = 500, 5000
_WHY_NO_RECORD = (
    "Most often, the function crashes on import, is throttled, or can't reach its table. The rule "
    "may also have been off."
)
_MAY_NOT_BE_SENT = (
    "It has no receipt for deliveries that came while its rule was changing. The rule may have "
    "passed them over, or they may have got lost."
)
Period = tuple[int, int]  # the times of its first and last row


def outcomes(survey: Survey) -> Iterator[Line]:
    """It reads the ledger once for all consumers. An error ends only its own consumer's check."""
    tracking, ledger = (
        Tracking(survey.deployment, survey.subscriptions or None),
        survey.deployment.ledger,
    )
    survey.tracked += tracking.tracked
    for name, error in tracking.declared.malformed.items():
        yield problem(f"{name}: its consumer can't be audited", str(error))
    for gone in tracking.left_undone():
        yield _left_undone(survey.deployment, gone)
    for gone in (bookmark for bookmark in tracking.removed if not bookmark.mark):
        yield from _left_unaudited(survey.deployment, gone)
    if not (checks := [_Check(tracking, watch) for watch in tracking.watches]):
        return
    for check in checks:
        check.attempt(partial(check.watch.refresh, millis(survey.deployment.now())))
    bookmarks = (bookmark for watch in tracking.watches for bookmark in watch.bookmarks)
    requests = read_announcements(ledger, min(bookmark.requests_until for bookmark in bookmarks))
    for check in checks:
        check.choose_periods(requests)
    with progress("Reading receipts", None) as advance:
        start = 0
        while wanted := [it for it in _wanted_periods(checks) if it[1] >= start]:
            first, last = wanted[0]
            selection, start = Selection(max(first, start), last), last + 1
            for batch in batches_by_time(select(ledger, selection)):
                for check in checks:
                    check.attempt(partial(check.add, batch))
                advance(len(batch))
                if wanted[0] not in _wanted_periods(checks):  # a check has stopped, so choose anew
                    start = batch[-1].entered_at + 1
                    break
    for check in checks:
        yield from check.errors or guarded("Consumer", check.lines, check.title)


class _Check:
    """Collects one consumer's problems, and words them."""

    def __init__(self, tracking: Tracking, watch: Watch) -> None:
        self._tracking, self._deployment, self.watch = tracking, tracking.deployment, watch
        is_one_of_several = sum(other.name == watch.name for other in tracking.watches) > 1
        function = watch.consumer.declared.function
        self.title = f"{watch.name} in {function}" if is_one_of_several else watch.name
        self.errors: list[Line] = []
        self.periods: list[Period] = []  # those that it still wants to be read
        self._rows_since_a_problem, self._is_partial = 0, False
        self._problems: dict[Key, Verdict] = {}
        self._unknown: list[Verdict] = []  # those that came while the rule was changing
        self._why_untracked = ""

    def attempt(self, step: Callable[[], None]) -> None:
        """Run a step, unless an earlier one has failed."""

        def run() -> list[Line]:
            step()
            return []

        self.errors = self.errors or guarded("Consumer", run, self.title)

    def choose_periods(self, requests: list[Announcement]) -> None:
        """From the mark on, what is still unaudited, and the times when the rule was changing."""
        found = [] if self.errors else self.watch.changes_of_pattern()
        for bookmark in [] if self.errors else self.watch.bookmarks:
            starts = filter(None, [bookmark.mark, bookmark.look_back, bookmark.until + 1])
            found.append((min(starts), LAST_DATE))
            found += ((recheck.first, recheck.last) for recheck in bookmark.rechecks)
            found += ((it.first, it.last) for it in new_announcements(bookmark, requests))
        self.periods = _merged(found)

    def add(self, batch: list[Row]) -> None:
        rows = [row for row in batch if any(a <= row.entered_at <= z for a, z in self.periods)]
        has_enough = len(self._problems) >= MOST_PROBLEMS or self._rows_since_a_problem >= MOST_ROWS
        if rows and has_enough:
            self.periods, self._is_partial = [], True
            return
        self._rows_since_a_problem += len(rows) if self._problems else 0
        of_session, now = in_ledger(self._deployment.ledger), self._deployment.now()
        for verdict in verdicts(self.watch, rows, of_session, now):
            if verdict.is_problem:
                lean = replace(verdict, row=replace(verdict.row, body=b""))  # to save memory
                self._problems[verdict.row.key] = lean
            elif verdict.outcome is Outcome.NOT_TRACKED:
                self._why_untracked = verdict.progress.why
            elif verdict.duty is Duty.UNKNOWN and self.watch.came_during_a_change(verdict.row, now):
                self._unknown += [verdict] if len(self._unknown) < MOST_PROBLEMS else []

    def lines(self) -> Iterator[Line]:
        found = [*self._lost_rows(), *self._undone_work(), *self._never_sent()]
        consumer = self.watch.consumer
        if not found and (self._why_untracked or not consumer.own.name):
            why = self._why_untracked or why_untracked(consumer)
            found.append(note("not tracked", why, f"Not checked: {self.title} is not tracked."))
        found += self._maybe_sent()
        for line in found or [ok("nothing failed or overdue")]:
            yield line._replace(finding=f"{self.title}: {line.finding}")

    def _undone_work(self) -> Iterator[Line]:
        """One line for each remedy."""
        undone = sorted(self._problems.values(), key=lambda it: it.row.entered_at)
        if not self.watch.rule:
            fix = [*_oldest(undone), f"Restore it, and check again. {RESTORE}"]
            yield problem(f"its rule is gone, with {len(undone):,} undone so far", "\n".join(fix))
            return
        advice = Advice(self._tracking, may_use_overdue=True, is_partial=self._is_partial)
        if gaps := [it for it in undone if it.needs_a_replay]:
            yield self._problem(gaps, [*advice.replay(gaps), *advice.dismissal_instead(gaps)])
        if redos := [it for it in undone if it.progress.remedy is Remedy.REDO_SESSION]:
            fix = [*advice.redo_sessions(redos), *advice.dismissal_instead(redos)]
            yield self._problem(redos, fix)
        if stuck := [it for it in undone if it.needs_a_decision]:
            yield self._problem(stuck, advice.choice(stuck))
        # A row that only waits for another one of its session needs no line beside that one's.
        named, now = {it.row.session_id for it in (*gaps, *stuck)}, self._deployment.now()
        under_way = [it for it in undone if it.progress.remedy is Remedy.WAIT]
        under_way = [
            it
            for it in under_way
            if not (it.progress.waits_for(now) and it.row.session_id in named)
        ]
        if under_way:
            yield self._problem(under_way, ["That may end by itself, so check again shortly."])

    def _maybe_sent(self) -> Iterator[Line]:
        """Only a note: most of these were never sent, so each wider rule would be a problem."""
        unknown = sorted(self._unknown, key=lambda it: it.row.entered_at)
        advice, fix = Advice(self._tracking), list[str]()
        if gaps := [it for it in unknown if it.progress.remedy is Remedy.REPLAY]:
            fix += [*advice.replay(gaps, "To have them done"), *advice.dismissal_instead(gaps)]
        if unsure := [it for it in unknown if it.progress.remedy is Remedy.CHECK]:
            fix += advice.choice(unsure)
        if unknown:
            finding = f"may have missed {count(len(unknown), 'delivery', 'deliveries')}"
            yield note(finding, "\n".join([_MAY_NOT_BE_SENT, *fix]), f"{self.title} {finding}.")

    def _lost_rows(self) -> Iterator[Line]:
        for bookmark in self.watch.bookmarks:
            if bookmark.has_lost_its_row(self._deployment.ledger):
                since = to_the_second(bookmark.mark)
                fix = (
                    "Later ones may be gone too. Resend from Votinova's panel what isn't done, "
                    f"from {since} on. Then end this, for all of them, with:\n"
                ) + _dismissal_of_mark(self._deployment, self.watch.name, bookmark)
                yield problem(f"{bookmark.marked_id} was overdue, and has left the ledger", fix)

    def _problem(self, undone: list[Verdict], fix: Iterable[str]) -> Line:
        deadline = duration(self.watch.consumer.deadline_ms / 1000)
        failed = [it.progress.receipt for it in undone if it.progress.has_failed]
        errors = Counter((receipt and receipt.error) or "no error recorded" for receipt in failed)
        causes = ", ".join(error for error, _ in errors.most_common(3))
        least = "at least " * self._is_partial
        parts = [f"failed on {least}{len(failed):,} ({causes})"] if failed else []
        if overdue := sum(it.progress.has_failed and it.duty is Duty.OVERDUE for it in undone):
            parts[0] += f", {overdue:,} of them overdue"
        others = Counter(it.outcome for it in undone if not it.progress.has_failed)
        for outcome, number in others.items():
            amount = f"{least}{number:,}"
            what = (
                f"no record of {amount}" if outcome is Outcome.NO_RECORD else f"{amount} {outcome}"
            )
            parts.append(f"{what} after over {deadline}")
        unexplained = (it.progress for it in undone if not it.needs_a_replay)
        reasons = list(dict.fromkeys(it.why for it in unexplained))[:NAMED_ROWS]
        if any(it.outcome is Outcome.NO_RECORD and it.needs_a_replay for it in undone):
            reasons.append(_WHY_NO_RECORD)
        if failed:
            reasons.append("The handler has raised an error, timed out or crashed.")
        group = self.watch.consumer.declared.log_group
        reasons.append(f"Read the log group {group}." if group else "Read the consumer's log.")
        return problem("; ".join(parts), "\n".join([*_oldest(undone), *reasons, *fix]))

    def _never_sent(self) -> Iterator[Line]:
        """A session handler waits for good if no subscription of its function takes a type."""
        taken = [selector for rule in self.watch.rules for selector in selectors_of(rule.pattern)]
        never = [kind for kind in self.watch.consumer.own.after if not selects(taken, kind)]
        if never and self.watch.rule:
            fix = "Add that to the subscription's events, deploy, and check again."
            yield problem(f"a handler awaits {', '.join(never)}, which it is never sent", fix)


def _left_undone(deployment: Deployment, gone: Bookmark) -> Line:
    name = gone.subscription
    fix = f"{_how_to_find_out(gone, gone.mark)} If the work isn't needed, dismiss all of it:\n"
    fix += _dismissal_of_mark(deployment, name, gone)
    return problem(f"{name}: a consumer is gone, and left overdue work", fix)


def _left_unaudited(deployment: Deployment, gone: Bookmark) -> Iterator[Line]:
    """It went before the deadline of its last deliveries, so no audit has read their receipts."""
    times = [
        row.entered_at
        for row in select(deployment.ledger, Selection(gone.until + 1, gone.ended_at))
        if row.is_for_consumers()
        and any(
            would_take(it.pattern, row, deployment.origin) for it in gone.spans_at(row.entered_at)
        )
    ]
    if times:
        amount = count(len(times), "delivery", "deliveries")
        finding = f"{gone.subscription} is gone, and may have left {amount} undone"
        yield note(finding, _how_to_find_out(gone, min(times)), f"{finding}.")


def _how_to_find_out(gone: Bookmark, since: int) -> str:
    return (
        f"Any delivery that it took from {to_the_second(since)} on may be undone. If another "
        f"subscription has taken its place, give that one the name {gone.subscription} or the "
        f"table {gone.table}, and deploy. `status` can then say what is undone, and how to finish "
        "it."
    )


def _dismissal_of_mark(deployment: Deployment, to: str, bookmark: Bookmark) -> str:
    return deployment.address.command("deliveries", "dismiss", "--to", to, ids=[bookmark.marked_id])


def _oldest(undone: list[Verdict]) -> Iterator[str]:
    for row in (verdict.row for verdict in undone[:NAMED_ROWS]):
        session = f" of the session {row.session_id}" if row.session_id else ""
        # A line break in a body's text must not begin a line that passes for a command.
        yield text(f"{to_the_second(row.entered_at)} {row.ref}, {row.event_type}{session}").plain
    if len(undone) > NAMED_ROWS:
        yield f"and {len(undone) - NAMED_ROWS:,} more"


def _wanted_periods(checks: list[_Check]) -> list[Period]:
    return _merged(period for check in checks for period in check.periods)


def _merged(periods: Iterable[Period]) -> list[Period]:
    found: list[Period] = []
    for first, last in sorted(periods):
        if found and first <= found[-1][1] + 1:
            found[-1] = found[-1][0], max(last, found[-1][1])
        else:
            found.append((first, last))
    return found
