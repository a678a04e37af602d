"""Reports the failed and overdue deliveries of each tracked consumer."""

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
MOST_PROBLEMS = 200  # after this many unfinished deliveries, stop and report "at least 200"
_WHY_NO_RECORD = (
    "When a consumer records no result, usually its function crashes on import, is throttled, or "
    "can't reach its table. The subscription's rule may also have been disabled."
)
_MAY_NOT_BE_SENT = (
    "These deliveries came while the subscription's rule was changing, and the consumer has no "
    "record of them. Either the rule didn't match them at that moment, or they were lost."
)


def outcomes(survey: Survey) -> Iterator[Line]:
    """Report the unfinished deliveries of each consumer that records its results."""
    tracking = Tracking(survey.deployment, survey.subscriptions or None)
    survey.tracked += tracking.tracked
    for name, error in tracking.tracker.malformed.items():
        yield problem(f"{name}: its consumer can't be checked", str(error))
    for watch in tracking.tracker.watches:
        check = _Check(tracking, watch)
        yield from guarded("Consumer", check.lines, check.title)


@dataclass
class _OpenWork:
    """A consumer's unfinished deliveries, oldest first. Each list stops at MOST_PROBLEMS."""

    problems: list[Verdict] = field(default_factory=list)
    uncertain: list[Verdict] = field(default_factory=list)  # perhaps never sent to the consumer
    in_time: list[Verdict] = field(default_factory=list)  # neither failed nor overdue
    is_partial: bool = False  # `problems` was cut off at MOST_PROBLEMS
    has_more_notes: bool = False  # `uncertain` or `in_time` was cut off at MOST_PROBLEMS

    @classmethod
    def collect(cls, verdicts: Iterable[Verdict]) -> "_OpenWork":
        work = cls()
        with progress("Reading the consumer's results", None) as advance:
            for verdict in verdicts:
                advance(1)
                group = work._list_for(verdict)
                if len(group) < MOST_PROBLEMS:
                    row_without_body = replace(verdict.row, body=b"")  # to save memory
                    group.append(replace(verdict, row=row_without_body))
                elif group is work.problems:
                    work.is_partial = True
                    break
                else:
                    work.has_more_notes = True
        for group in (work.problems, work.uncertain, work.in_time):
            group.sort(key=_arrival)
        return work

    def _list_for(self, verdict: Verdict) -> list[Verdict]:
        if verdict.is_problem:
            return self.problems
        return self.uncertain if verdict.is_uncertain else self.in_time


class _Check:
    """Turns one consumer's unfinished deliveries into lines of the report."""

    def __init__(self, tracking: Tracking, watch: Watch) -> None:
        self._tracking = tracking
        self._watch = watch
        namesakes = [other for other in tracking.tracker.watches if other.name == watch.name]
        function = watch.consumer.declared.function
        self.title = f"{watch.name} in {function}" if len(namesakes) > 1 else watch.name

    def lines(self) -> Iterator[Line]:
        try:
            if self._watch.is_removed:
                yield from self._left_behind("was removed", self._how_to_hand_over())
            elif errors := guarded("Consumer", self._read_its_table, self.title):
                yield from errors
                fix = "Restore access to the consumer's table."
                yield from self._left_behind("has a table that can't be read", fix)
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

    # The next three methods report on a consumer that was removed, or whose table can't be read.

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

    def _how_to_hand_over(self) -> str:
        return (
            "A new subscription can take over these deliveries. Give it the name "
            f"{self._watch.name} or the table {self._watch.consumer.table.name}, and deploy. "
            "Then run `status` again for the next step."
        )

    # The next methods report on a consumer that is still deployed and whose table can be read.

    def _of_a_live_consumer(self) -> list[Line]:
        work = self._open_work()
        lines = [*self._undone_work(work), *self._never_sent()]
        why_untracked = self._why_untracked(work)
        if why_untracked and not lines:
            caveat = f"Not checked: whether {self.title} handled its events. It records no results."
            lines.append(note("not tracked", why_untracked, caveat))
        lines += self._maybe_sent(work.uncertain)
        return lines or [ok("nothing failed or overdue")]

    def _why_untracked(self, work: _OpenWork) -> str | None:
        """Return why the consumer's results aren't recorded, or None."""
        default = self._watch.why_untracked
        for verdict in work.in_time:
            if verdict.outcome is Outcome.NOT_TRACKED:
                return verdict.progress.why
        return default

    def _undone_work(self, work: _OpenWork) -> Iterator[Line]:
        """Report the failed and overdue deliveries, grouped by what would fix them."""
        undone = work.problems
        if not self._watch.rule:
            fix = [*_oldest(undone), f"Restore the rule, and run `status` again. {RESTORE}"]
            yield problem(
                f"its rule is gone; unfinished deliveries so far: {len(undone):,}", "\n".join(fix)
            )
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
            yield problem(
                finding, "\n".join([*_oldest(sent), "Run `status` again in two minutes."])
            )
        if under_way := self._under_way(undone, named=[*gaps, *stuck, *sent]):
            yield line(
                under_way, ["This work may still finish by itself, so run `status` again soon."]
            )

    def _under_way(self, undone: list[Verdict], named: list[Verdict]) -> list[Verdict]:
        """Return the deliveries that may still finish by themselves.

        `named` holds the deliveries that the report has already listed. Leave out a delivery that
        only waits for one of those, so that one cause isn't reported twice.
        """
        sessions = {verdict.row.session_id for verdict in named}
        return [
            verdict
            for verdict in _with_remedy(undone, Remedy.WAIT)
            if not (verdict.outcome is Outcome.WAITING and verdict.row.session_id in sessions)
        ]

    def _maybe_sent(self, uncertain: list[Verdict]) -> Iterator[Line]:
        """Report deliveries that the consumer may have missed while its rule was being changed."""
        if not uncertain:
            return
        advice = Advice(self._tracking)
        fix = [*_oldest(uncertain), _MAY_NOT_BE_SENT]
        if gaps := _with_remedy(uncertain, Remedy.REPLAY):
            fix += [
                *advice.replay(gaps, "To have the consumer handle them"),
                *advice.dismissal_instead(gaps),
            ]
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
                yield f"no record of {amount} being handled, over {deadline} after publishing"
            else:
                yield f"{amount} {outcome} after over {deadline}"

    def _causes(self, undone: list[Verdict]) -> Iterator[str]:
        reasons = (verdict.progress.why for verdict in undone if not verdict.needs_a_replay)
        distinct_reasons = list(dict.fromkeys(reasons))
        yield from distinct_reasons[:NAMED_ROWS]
        to_replay = (verdict for verdict in undone if verdict.needs_a_replay)
        if any(verdict.outcome is Outcome.NO_RECORD for verdict in to_replay):
            yield _WHY_NO_RECORD
        if any(verdict.has_failed for verdict in undone):
            yield "The handler has raised an error, timed out or crashed."
        group = self._watch.consumer.declared.log_group
        yield f"Read the log group {group}." if group else "Read the consumer's log."

    def _never_sent(self) -> Iterator[Line]:
        """Report a handler that waits for an event type that none of its rules match."""
        watch = self._watch
        selectors = [selector for rule in watch.rules for selector in selectors_of(rule.pattern)]
        never = [kind for kind in watch.consumer.entry_point.after if not selects(selectors, kind)]
        if never and watch.rule:
            fix = "Add those event types to the subscription, deploy, and run `status` again."
            yield problem(f"the handler awaits {', '.join(never)}, which it is never sent", fix)


def _failures(undone: list[Verdict], least: str) -> Iterator[str]:
    """Yield a phrase that counts the failed deliveries and names their most common errors."""
    failed = [verdict for verdict in undone if verdict.has_failed]
    if not failed:
        return
    errors = Counter(_error_of(verdict) for verdict in failed)
    causes = ", ".join(error for error, _ in errors.most_common(3))
    overdue = [verdict for verdict in failed if verdict.is_overdue]
    ending = f", {len(overdue):,} of them overdue" if overdue else ""
    yield f"failed on {least}{len(failed):,} ({causes}){ending}"


def _error_of(verdict: Verdict) -> str:
    receipt = verdict.progress.receipt
    if receipt and receipt.error:
        return receipt.error
    return "no error recorded"


def _with_remedy(verdicts: list[Verdict], *remedies: Remedy) -> list[Verdict]:
    return [verdict for verdict in verdicts if verdict.progress.remedy in remedies]


def _deliveries(verdicts: list[Verdict], is_partial: bool) -> str:
    amount = count(len(verdicts), "delivery", "deliveries")
    return f"at least {amount}" if is_partial else amount


def _arrival(verdict: Verdict) -> int:
    return verdict.row.entered_at


def _oldest(undone: list[Verdict]) -> Iterator[str]:
    """Yield a line for each of the first few deliveries, and then a count of the rest."""
    for verdict in undone[:NAMED_ROWS]:
        row = verdict.row
        session = f" of the session {row.session_id}" if row.session_id else ""
        # These values come from the sender. `text` escapes line breaks, so that a sender can't add
        # a fake line to the report.
        yield text(f"{to_the_second(row.entered_at)} {row.ref}, {row.event_type}{session}").plain
    if len(undone) > NAMED_ROWS:
        yield f"and {len(undone) - NAMED_ROWS:,} more"
