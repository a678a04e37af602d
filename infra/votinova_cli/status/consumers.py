"""What each tracked consumer failed on, or should have done long ago."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from votinova_receiver.bus.envelope import selectors_of
from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.protocol.contract import selects
from votinova_receiver.times import millis
from votinova_receiver.tracking.outcomes import Finding, Outcome, missed_deadline, why_untracked
from votinova_receiver.tracking.subscriptions import Consumer, Rule

from ..deliveries import advice
from ..deployed.operator import redone_since
from ..deployed.subscriptions import Consumers, batches
from ..terminal import count, duration, progress
from .check import Line, Survey, guarded, note, ok, problem

BATCH_ROWS = 1000


def outcomes(survey: Survey) -> Iterator[Line]:
    """It reads the ledger once for all subscriptions. An error ends only its own subscription."""
    ledger, known = survey.deployment.ledger, Consumers(survey.deployment)
    rules = sorted(survey.subscriptions, key=lambda it: it.name)
    if not (tallies := [_Tally(survey, known, it) for it in rules if known.of(it)]):
        return
    rows = select(ledger, Selection(redone_since(ledger, survey.since), state=State.PUBLISHED))
    asked = (it for it in rows if max([it.entered_at, *(by.at for by in it.redos)]) >= survey.since)
    with progress("Reading receipts", None) as advance:
        for batch in batches(asked, BATCH_ROWS):
            for it in tallies:
                it.errors = it.errors or guarded("Consumer", partial(it.add, batch), it.rule.name)
            advance(len(batch))
    for it in tallies:
        yield from it.errors or guarded("Consumer", it.checks, it.rule.name)


@dataclass
class _Tally:
    """One subscription's outcomes. To save memory, it only counts the settled ones."""

    survey: Survey
    known: Consumers
    rule: Rule
    counts: dict[str, Counter[Outcome]] = field(default_factory=lambda: defaultdict(Counter))
    open: list[Finding] = field(default_factory=list)
    errors: list[Line] = field(default_factory=list)

    def add(self, rows: list[Row]) -> list[Line]:
        for it in self.known.findings(self.rule, rows):
            if it.doubts or not it.is_settled:
                self.open.append(replace(it, row=replace(it.row, body=b"")))
            if not it.is_ignored:
                self.counts[it.function][it.outcome] += 1
        return []

    def checks(self) -> Iterator[Line]:
        consumers = self.known.of(self.rule)
        for consumer in consumers:
            about = self.rule.name + (f" in {consumer.function}" if len(consumers) > 1 else "")
            its = [each for each in self.open if each.function == consumer.function]
            its = [each for each in its if not each.is_settled]
            summary = self._undone(consumer, its) or self._ok_or_unknown(consumer, its, about)
            for it in (summary, *self._never_sent(consumer)):
                yield it._replace(finding=f"{about}: {it.finding}")

    def _undone(self, consumer: Consumer, its: list[Finding]) -> Line | None:
        now, deadline = self.survey.deployment.now(), duration(consumer.deadline_ms / 1000)
        failed, missed, stuck, overdue = [], [], [], []
        for it in its:
            is_late = it.request.at + consumer.deadline_ms < millis(now)
            is_waiting = it.outcome is Outcome.WAITING
            if it.has_failed:
                failed.append(it)
            elif is_late and it.outcome is Outcome.NO_RECORD and not it.is_unknown:
                missed.append(it)
            elif is_waiting and (it.expired(now) or (is_late and not it.awaited(now))):
                stuck.append(it)
            elif is_late and missed_deadline(consumer, it):
                overdue.append(it)
        if not (undone := [*failed, *missed, *stuck, *overdue]):
            return None
        errors = Counter((it.record and it.record.error) or "no end recorded" for it in failed)
        causes = ", ".join(error for error, _ in errors.most_common(3))
        kinds = {
            f"failed on {len(failed):,} ({causes})": failed,
            f"no record of {len(missed):,} after over {deadline}": missed,
            f"can't finish the session of {len(stuck):,}": stuck,
            f"{len(overdue):,} not done after {deadline}": overdue,
        }
        reasons = list(dict.fromkeys(it.why for it in undone if not it.is_gap))[:3]
        gaps = [it for it in undone if it.is_gap]
        commands = advice.fill(self.survey.deployment, gaps, self.open, by_time=True)
        return problem("; ".join(filter(kinds.get, kinds)), "\n".join([*reasons, *commands]))

    def _ok_or_unknown(self, consumer: Consumer, its: list[Finding], about: str) -> Line:
        """Nothing is known to be undone. That is "ok" only if nothing is unknown either."""
        untracked = [it.why for it in its if it.outcome is Outcome.NOT_TRACKED]
        if untracked or not consumer.own.name:
            why = untracked[0] if untracked else why_untracked(consumer)
            return note("not tracked", why, f"Not checked: {about} is not tracked.")
        if unknown := sum(it.is_unknown for it in its):
            finding = f"{unknown:,} unknown, from before the function's receipts began"
            fix = f"`deliveries list --not-done-by {self.rule.name}` lists them."
            return note(finding, fix, f"Not checked: what {about} got before its receipts began.")
        silent = [it for it in its if it.outcome is Outcome.NO_RECORD]
        if silent and not consumer.has_receipts:
            caveat = f"Not checked: {about} has no receipt yet."
            return note(f"no record of {len(silent):,} yet", silent[0].why, caveat)
        due = millis(self.survey.deployment.now()) - consumer.deadline_ms
        late = (it for it in its if it.outcome is Outcome.WAITING and it.request.at < due)
        if sessions := {it.row.session_id for it in late}:
            finding = f"waits for further events of {count(len(sessions), 'session')}"
            fix = "`sessions list` shows which, and `sessions show` for what."
            return note(finding, fix, f"Not done yet: {about} {finding}.")
        counts = (f"{n:,} {outcome}" for outcome, n in self.counts[consumer.function].most_common())
        return ok(", ".join(counts) or "no delivery in that time")

    def _never_sent(self, consumer: Consumer) -> Iterator[Line]:
        """A session handler waits for good if no subscription of its function takes a type."""
        taken = [
            selector
            for rule in self.survey.subscriptions
            if any(each.table.name == consumer.table.name for each in self.known.of(rule))
            for selector in selectors_of(rule.pattern)
        ]
        if never := ", ".join(each for each in consumer.own.after if not selects(taken, each)):
            fix = "Add that to the subscription's events, deploy, and run `status` again."
            yield problem(f"a handler awaits {never}, which it is never sent", fix)
