"""What each tracked consumer has failed on or is overdue with, however old the delivery is."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from votinova_receiver.bus.envelope import selectors_of
from votinova_receiver.protocol.contract import selects
from votinova_receiver.times import to_the_second
from votinova_receiver.tracking import NotYetConverted, Outcome, Remedy, Verdict, Watch

from ..deliveries.advice import Advice
from ..deployed.tracking import Tracking
from ..terminal import count, duration, progress, text
from .check import RESTORE, Line, Survey, guarded, note, ok, problem, skipped

NAMED_ROWS = 3
MOST_PROBLEMS = 200  # reading on would only refine a count
_WHY_NO_RECORD = (
    "Most often, the function crashes on import, is throttled, or can't reach its table. The rule "
    "may also have been off."
)
_MAY_NOT_BE_SENT = (
    "It has no receipt for deliveries that came while its rule was changing. The rule may have "
    "passed them over, or they may have got lost."
)


def outcomes(survey: Survey) -> Iterator[Line]:
    """An error ends only its own consumer's check."""
    tracking = Tracking(survey.deployment, survey.subscriptions or None)
    survey.tracked += tracking.tracked
    for name, error in tracking.tracker.malformed.items():
        yield problem(f"{name}: its consumer can't be audited", str(error))
    for watch in tracking.tracker.watches:
        check = _Check(tracking, watch)
        yield from guarded("Consumer", check.lines, check.title)


@dataclass
class _OpenWork:
    """A consumer's unfinished deliveries, oldest first. Each list stops at MOST_PROBLEMS."""

    problems: list[Verdict] = field(default_factory=list)
    uncertain: list[Verdict] = field(default_factory=list)
    in_time: list[Verdict] = field(default_factory=list)  # neither failed nor overdue
    is_partial: bool = False  # there are further problems
    has_more_notes: bool = False

    @classmethod
    def collect(cls, verdicts: Iterable[Verdict]) -> "_OpenWork":
        work = cls()
        with progress("Reading receipts", None) as advance:
            for verdict in verdicts:
                advance(1)
                kind = work._list_for(verdict)
                if len(kind) < MOST_PROBLEMS:
                    kind.append(replace(verdict, row=replace(verdict.row, body=b"")))
                elif kind is work.problems:
                    work.is_partial = True
                    break
                else:
                    work.has_more_notes = True
        for kind in (work.problems, work.uncertain, work.in_time):
            kind.sort(key=_arrival)
        return work

    def _list_for(self, verdict: Verdict) -> list[Verdict]:
        if verdict.is_problem:
            return self.problems
        return self.uncertain if verdict.is_uncertain else self.in_time


class _Check:
    """Words one consumer's open work."""

    def __init__(self, tracking: Tracking, watch: Watch) -> None:
        self._tracking = tracking
        self._watch = watch
        namesakes = [other for other in tracking.tracker.watches if other.name == watch.name]
        function = watch.consumer.declared.function
        self.title = f"{watch.name} in {function}" if len(namesakes) > 1 else watch.name

    def lines(self) -> Iterator[Line]:
        try:
            if self._watch.is_removed:
                yield from self._left_behind("was removed", self._how_to_find_out())
            elif errors := guarded("Consumer", self._read_its_table, self.title):
                yield from errors
                yield from self._left_behind("has a table that can't be read", "Restore access.")
            else:
                for line in self._of_a_live_consumer():
                    yield line._replace(finding=f"{self.title}: {line.finding}")
        except NotYetConverted as error:
            yield skipped(f"{self.title}: can't be checked yet", str(error))

    def _read_its_table(self) -> list[Line]:
        self._watch.consumer.require_readable()
        return []

    def _open_work(self, even_if_unreadable: bool = False) -> _OpenWork:
        return _OpenWork.collect(self._tracking.tracker.open_work(self._watch, even_if_unreadable))

    # A consumer that is removed, or whose table can't be read.

    def _left_behind(self, what_happened: str, first_advice: str) -> Iterator[Line]:
        work = self._open_work(even_if_unreadable=True)
        fix = partial(self._fix_for_what_was_left, first_advice)
        if work.problems:
            amount = _deliveries(work.problems, work.is_partial)
            finding = f"{self.title} {what_happened}, with {amount} failed or overdue"
            yield problem(finding, fix(work.problems, work.is_partial))
        if others := sorted(work.in_time + work.uncertain, key=_arrival):
            amount = _deliveries(others, work.has_more_notes)
            finding = f"{self.title} {what_happened}, and may have left {amount} undone"
            yield note(finding, fix(others, work.has_more_notes), f"{finding}.")

    def _fix_for_what_was_left(
        self, first_advice: str, left: list[Verdict], is_partial: bool
    ) -> str:
        address = self._tracking.deployment.address
        words = ("deliveries", "dismiss", "--to", self._watch.name)
        if is_partial and self._watch.is_removed:
            command = address.command(*words, "--all")
        else:
            command = address.command(*words, ids=[verdict.row.ref for verdict in left])
        dismissal = "If the work isn't needed, dismiss it:"
        return "\n".join([*_oldest(left), first_advice, dismissal, command])

    def _how_to_find_out(self) -> str:
        return (
            f"If another subscription has taken its place, give that one the name "
            f"{self._watch.name} or the table {self._watch.consumer.table.name}, and deploy. That "
            "subscription then takes over this work, and `status` says how to finish it."
        )

    # A consumer that is at work.

    def _of_a_live_consumer(self) -> list[Line]:
        work = self._open_work()
        lines = [*self._undone_work(work), *self._never_sent()]
        untracked = (each for each in work.in_time if each.outcome is Outcome.NOT_TRACKED)
        why_untracked = next((each.progress.why for each in untracked), self._watch.why_untracked)
        if why_untracked and not lines:
            caveat = f"Not checked: {self.title} is not tracked."
            lines.append(note("not tracked", why_untracked, caveat))
        lines += self._maybe_sent(work.uncertain)
        return lines or [ok("nothing failed or overdue")]

    def _undone_work(self, work: _OpenWork) -> Iterator[Line]:
        """One line for each remedy."""
        undone = work.problems
        if not self._watch.rule:
            fix = [*_oldest(undone), f"Restore it, and check again. {RESTORE}"]
            yield problem(f"its rule is gone, with {len(undone):,} undone so far", "\n".join(fix))
            return
        advice = Advice(self._tracking, may_use_overdue=True, is_partial=work.is_partial)
        line = partial(self._problem, is_partial=work.is_partial)
        if gaps := _with_remedy(undone, Remedy.REPLAY):
            yield line(gaps, [*advice.replay(gaps), *advice.dismissal_instead(gaps)])
        if redos := _with_remedy(undone, Remedy.REDO_SESSION):
            yield line(redos, [*advice.redo_sessions(redos), *advice.dismissal_instead(redos)])
        if stuck := [verdict for verdict in undone if verdict.needs_a_decision]:
            yield line(stuck, advice.choice(stuck))
        if sent := _with_remedy(undone, Remedy.JUST_SENT):
            finding = f"{_deliveries(sent, work.is_partial)} just sent again, and not done yet"
            yield problem(finding, "\n".join([*_oldest(sent), "Check again in two minutes."]))
        if under_way := self._under_way(undone, named=[*gaps, *stuck, *sent]):
            yield line(under_way, ["That may end by itself, so check again shortly."])

    def _under_way(self, undone: list[Verdict], named: list[Verdict]) -> list[Verdict]:
        """A row that only waits for another row of its session needs no line beside that row's."""
        sessions = {verdict.row.session_id for verdict in named}
        return [
            verdict
            for verdict in _with_remedy(undone, Remedy.WAIT)
            if not (verdict.outcome is Outcome.WAITING and verdict.row.session_id in sessions)
        ]

    def _maybe_sent(self, uncertain: list[Verdict]) -> Iterator[Line]:
        """Only a note: most of these were never sent, so each wider rule would be a problem."""
        if not uncertain:
            return
        advice = Advice(self._tracking)
        fix = [*_oldest(uncertain), _MAY_NOT_BE_SENT]
        if gaps := _with_remedy(uncertain, Remedy.REPLAY):
            fix += [*advice.replay(gaps, "To have them done"), *advice.dismissal_instead(gaps)]
        if unsure := _with_remedy(uncertain, Remedy.CHECK, Remedy.DISMISS):
            fix += advice.choice(unsure)
        amount = _deliveries(uncertain, len(uncertain) == MOST_PROBLEMS)
        finding = f"may have missed {amount}"
        yield note(finding, "\n".join(fix), f"{self.title} {finding}.")

    def _problem(self, undone: list[Verdict], fix: Iterable[str], is_partial: bool) -> Line:
        least = "at least " if is_partial else ""
        parts = [*_failures(undone, least), *self._other_outcomes(undone, least)]
        return problem("; ".join(parts), "\n".join([*_oldest(undone), *self._causes(undone), *fix]))

    def _other_outcomes(self, undone: list[Verdict], least: str) -> Iterator[str]:
        deadline = duration(self._watch.consumer.deadline_ms / 1000)
        others = Counter(verdict.outcome for verdict in undone if not verdict.has_failed)
        for outcome, number in others.items():
            amount = f"{least}{number:,}"
            if outcome is Outcome.NO_RECORD:
                yield f"no record of {amount} after over {deadline}"
            else:
                yield f"{amount} {outcome} after over {deadline}"

    def _causes(self, undone: list[Verdict]) -> Iterator[str]:
        reasons = (verdict.progress.why for verdict in undone if not verdict.needs_a_replay)
        yield from list(dict.fromkeys(reasons))[:NAMED_ROWS]
        if any(each.outcome is Outcome.NO_RECORD and each.needs_a_replay for each in undone):
            yield _WHY_NO_RECORD
        if any(verdict.has_failed for verdict in undone):
            yield "The handler has raised an error, timed out or crashed."
        group = self._watch.consumer.declared.log_group
        yield f"Read the log group {group}." if group else "Read the consumer's log."

    def _never_sent(self) -> Iterator[Line]:
        """A session handler waits for good if no subscription of its function takes a type."""
        watch = self._watch
        taken = [selector for rule in watch.rules for selector in selectors_of(rule.pattern)]
        never = [kind for kind in watch.consumer.own.after if not selects(taken, kind)]
        if never and watch.rule:
            fix = "Add that type to the subscription's events, deploy, and check again."
            yield problem(f"a handler awaits {', '.join(never)}, which it is never sent", fix)


def _failures(undone: list[Verdict], least: str) -> Iterator[str]:
    failed = [verdict for verdict in undone if verdict.has_failed]
    if not failed:
        return
    receipts = (verdict.progress.receipt for verdict in failed)
    errors = Counter((receipt and receipt.error) or "no error recorded" for receipt in receipts)
    causes = ", ".join(error for error, _ in errors.most_common(3))
    overdue = sum(verdict.is_overdue for verdict in failed)
    ending = f", {overdue:,} of them overdue" if overdue else ""
    yield f"failed on {least}{len(failed):,} ({causes}){ending}"


def _with_remedy(verdicts: list[Verdict], *remedies: Remedy) -> list[Verdict]:
    return [verdict for verdict in verdicts if verdict.progress.remedy in remedies]


def _deliveries(verdicts: list[Verdict], is_partial: bool) -> str:
    amount = count(len(verdicts), "delivery", "deliveries")
    return f"at least {amount}" if is_partial else amount


def _arrival(verdict: Verdict) -> int:
    return verdict.row.entered_at


def _oldest(undone: list[Verdict]) -> Iterator[str]:
    for row in (verdict.row for verdict in undone[:NAMED_ROWS]):
        session = f" of the session {row.session_id}" if row.session_id else ""
        # A line break in a body's text must not begin a line that passes for a command.
        yield text(f"{to_the_second(row.entered_at)} {row.ref}, {row.event_type}{session}").plain
    if len(undone) > NAMED_ROWS:
        yield f"and {len(undone) - NAMED_ROWS:,} more"
