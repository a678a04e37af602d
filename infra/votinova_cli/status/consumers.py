"""What each tracked consumer failed on, or should have had long ago."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from votinova_receiver.bus.envelope import selectors_of
from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.protocol.contract import selects
from votinova_receiver.times import millis
from votinova_receiver.tracking.outcomes import PLAIN, Finding, Outcome, missed_deadline
from votinova_receiver.tracking.subscriptions import Consumer, Rule

from ..deliveries import advice
from ..deployed.deployment import Deployment
from ..deployed.operator import redone_since
from ..deployed.subscriptions import Consumers, batches
from ..terminal import count, duration, progress
from .check import Check, Level, guarded

NAME = "Consumer"
BATCH_ROWS = 1000


def check(deployment: Deployment, rules: Sequence[Rule], since: int) -> Iterator[Check]:
    known = Consumers(deployment)
    tallies = [
        _Tally(deployment, known, it)
        for it in sorted(rules, key=lambda it: it.name)
        if known.of(it)
    ]
    if not tallies:
        return
    period = Selection(redone_since(deployment.ledger, since), state=State.PUBLISHED)
    rows = select(deployment.ledger, period)
    rows = (row for row in rows if max([row.entered_at, *(it.at for it in row.redos)]) >= since)
    with progress("Reading receipts", None) as advance:
        for batch in batches(rows, BATCH_ROWS):
            for each in tallies:
                each.errors = each.errors or guarded(NAME, partial(each.add, batch), each.rule.name)
            advance(len(batch))
    for each in tallies:
        yield from each.errors or guarded(NAME, partial(each.checks, rules), each.rule.name)


@dataclass
class _Tally:
    """One subscription's outcomes. It holds only what isn't settled, and no body."""

    deployment: Deployment
    known: Consumers
    rule: Rule
    settled: Counter[tuple[str, Outcome]] = field(default_factory=Counter)
    open: list[Finding] = field(default_factory=list)
    errors: list[Check] = field(default_factory=list)

    def add(self, rows: list[Row]) -> list[Check]:
        for it in self.known.findings(self.rule, rows):
            if not it.is_settled:
                self.open.append(replace(it, row=replace(it.row, body=b"")))
            elif not it.is_ignored:
                self.settled[it.function, it.outcome] += 1
        return []

    def checks(self, rules: Sequence[Rule]) -> Iterator[Check]:
        consumers = self.known.of(self.rule)
        for consumer in consumers:
            about = self.rule.name + (f" in {consumer.function}" if len(consumers) > 1 else "")
            its = [each for each in self.open if each.function == consumer.function]
            level, finding, fix = self._judge(consumer, its)
            caveat = f"{about} isn't known to have done everything" if level is Level.NOTE else ""
            yield Check(NAME, level, f"{about}: {finding}", fix, caveat)

            table = consumer.table.name
            feeding = (
                it for it in rules if any(at.table.name == table for at in self.known.of(it))
            )
            taken = [each for rule in feeding for each in selectors_of(rule.pattern)]
            awaited = {*consumer.own.after, *(kind for each in its for kind, _ in each.kept)}
            if never := ", ".join(sorted(each for each in awaited if not selects(taken, each))):
                finding = f"{about}: a handler awaits {never}, which it is never sent"
                fix = "Add that to the subscription's events, deploy, and run `status` again."
                yield Check(NAME, Level.PROBLEM, finding, fix)

    def _judge(self, consumer: Consumer, its: list[Finding]) -> tuple[Level, str, str]:
        now = self.deployment.now()
        due = millis(now) - consumer.deadline_ms
        late = [it for it in its if it.request.at < due]
        failed = [it for it in its if it.has_failed]
        missed = [it for it in late if it.outcome is Outcome.NO_RECORD and not it.is_unknown]
        waiting = [it for it in late if it.outcome is Outcome.WAITING]
        stuck = [
            it
            for it in its
            if it.outcome is Outcome.WAITING
            and (it.expired(now) or (it.request.at < due and not it.awaited(now)))
        ]
        errors = Counter((it.record and it.record.error) or "no end recorded" for it in failed)
        causes = ", ".join(error for error, _ in errors.most_common(3))
        named = {id(it) for it in (*failed, *missed, *stuck)}
        # That a handler returned late is for the audit to count. Here, only what is open matters.
        others = (replace(it, returned_at=0) for it in late if id(it) not in named)
        overdue = [it for it in others if missed_deadline(consumer, it)]
        deadline = duration(consumer.deadline_ms / 1000)
        problems = {
            f"failed on {len(failed):,} ({causes})": failed,
            f"no record of {len(missed):,} after over {deadline}": missed,
            f"can't finish the session of {len(stuck):,}": stuck,
            f"{len(overdue):,} not done after {deadline}": overdue,
        }
        if undone := [*failed, *missed, *stuck, *overdue]:
            reasons = list(dict.fromkeys(it.why for it in undone if not it.is_gap))
            gaps = [it for it in undone if it.is_gap]
            lines = [*reasons[:3], *advice.fill(self.deployment, gaps, self.open, by_time=True)]
            return Level.PROBLEM, "; ".join(filter(problems.get, problems)), "\n".join(lines)
        if not consumer.own.name:
            return Level.NOTE, "not tracked", PLAIN
        if unknown := sum(it.is_unknown for it in its):
            fix = f"`deliveries list --not-done-by {self.rule.name}` lists them."
            return (
                Level.NOTE,
                f"{unknown:,} unknown, from before the function's receipts began",
                fix,
            )
        silent = [it for it in its if it.outcome is Outcome.NO_RECORD]
        if silent and not consumer.has_receipts:
            return Level.NOTE, f"no record of {len(silent):,} yet", silent[0].why
        if sessions := {each.row.session_id for each in waiting}:
            finding = f"waits for further events of {count(len(sessions), 'session')}"
            return Level.NOTE, finding, "`sessions list` shows which, and `sessions show` for what."
        counts = Counter(
            {at: n for (name, at), n in self.settled.items() if name == consumer.function}
        )
        counts.update(each.outcome for each in its)
        finding = ", ".join(f"{number:,} {outcome}" for outcome, number in counts.most_common())
        return Level.OK, finding or "no delivery in that time", ""
