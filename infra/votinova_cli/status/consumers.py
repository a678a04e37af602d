"""What each tracked consumer failed on, or should have had long ago."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

from votinova_receiver.bus.patterns import selectors_of
from votinova_receiver.consumer.outcomes import Progress
from votinova_receiver.consumer.records import Record
from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.protocol.event_types import selects
from votinova_receiver.times import millis

from ..deliveries import advice
from ..deliveries.export import when
from ..deployed import consumers, outcomes
from ..deployed.consumers import Consumer
from ..deployed.deployment import Deployment
from ..deployed.outcomes import Handling
from ..deployed.subscriptions import Rule
from ..terminal import count, duration
from .check import Check, Level, guarded

NAME = "Consumer"
MOST_ROWS = 2000
OVERDUE_SECONDS = 900  # Lambda's longest timeout, and well past its two retries


def check(deployment: Deployment, rules: Sequence[Rule], since: int) -> Iterator[Check]:
    known = consumers.find(deployment)
    tracked = {it.name: consumers.of(known, it.name) for it in rules}
    if not any(tracked.values()):
        return
    matching: dict[str, list[Row]] = {each.name: [] for each in rules}
    rows, oldest = select(deployment.ledger, Selection(since), newest_first=True), since
    for row in islice(rows, MOST_ROWS):
        oldest = row.entered_at
        for rule in rules:
            if (
                row.state is State.PUBLISHED
                and tracked[rule.name]
                and rule.matches(row, deployment)
            ):
                matching[rule.name].append(replace(row, body=b""))

    def of_subscription(name: str) -> Iterator[Check]:
        yield from _of(deployment, tracked[name], matching[name])
        for each in tracked[name]:
            feeding = [it for it in rules if any(at.table == each.table for at in tracked[it.name])]
            yield from _never_sent(each, feeding)

    for name in sorted(filter(tracked.get, tracked)):
        yield from guarded(NAME, partial(of_subscription, name), name)
    if next(rows, None):
        caveat = f"consumers were checked only on the newest {MOST_ROWS:,} deliveries"
        fix = f"For the rest, run `deliveries list --not-done-by NAME --until {when(oldest)}`."
        yield Check(NAME, Level.NOTE, caveat, fix, caveat)


def _never_sent(consumer: Consumer, feeding: Sequence[Rule]) -> Iterator[Check]:
    taken = [each for rule in feeding for each in selectors_of(rule.pattern)]
    awaited = {each for after in consumer.session_handlers.values() for each in after}
    if missing := ", ".join(sorted(each for each in awaited if not selects(taken, each))):
        finding = f"{consumer.subscription}: a handler awaits {missing}, which it is never sent"
        fix = "Add that to the subscription's events, deploy, and `replay` it with --skip-done."
        yield Check(NAME, Level.PROBLEM, finding, fix)


def _of(deployment: Deployment, its: Sequence[Consumer], rows: Sequence[Row]) -> Iterator[Check]:
    by_row = list(outcomes.stream(deployment, its, rows))
    for position, consumer in enumerate(its):
        about = consumer.subscription + (f" in {consumer.function}" if len(its) > 1 else "")
        level, finding, fix = _judge(deployment, consumer, [each[position] for each in by_row])
        unknown = f"{about} isn't known to have done everything" if level is Level.NOTE else ""
        yield Check(NAME, level, f"{about}: {finding}", fix, unknown)


def _judge(
    deployment: Deployment, consumer: Consumer, handlings: Sequence[Handling]
) -> tuple[Level, str, str]:
    due = millis(deployment.now() - OVERDUE_SECONDS)

    def is_silent(it: Handling) -> bool:
        overdue = it.row.published_at < due and not _came_before(it)
        return overdue and it.progress is Progress.NO_RECORD

    def is_gap(it: Handling) -> bool:
        # Beside a failure, a handler that was left out needn't wait to be overdue.
        return bool(it.failures) or it.is_partial or (is_silent(it) and not it.is_unknown)

    silent = list(filter(is_silent, handlings))
    missed = sum(not each.is_unknown and not each.is_partial for each in silent)
    failures = Counter(_cause(each.failures[0]) for each in handlings if each.failures)
    findings = []
    if failures:
        causes = ", ".join(cause for cause, _ in failures.most_common(3))
        findings.append(f"failed on {failures.total():,} ({causes})")
    if missed:
        findings.append(f"no record of {missed:,} after over {duration(OVERDUE_SECONDS)}")
    # The function may leave a handler out on purpose, so that alone is no problem.
    level = Level.PROBLEM if findings else Level.NOTE
    if left_out := sum(each.is_partial for each in (handlings if findings else silent)):
        findings.append(f"a handler that takes such events has no record of {left_out:,}")
    if findings:
        return level, "; ".join(findings), "\n".join(advice.fill(deployment, handlings, is_gap))
    if not consumer.writers:
        return Level.NOTE, f"not tracked, since the function {advice.UNTRACKED}", ""
    if silent:
        fix = f"`deliveries list --not-done-by {consumer.subscription}` lists them."
        return Level.NOTE, f"no record of {len(silent):,} from before its records began", fix
    waiting = [it.row for it in handlings if it.progress is Progress.WAITING]
    if sessions := {each.session_id for each in waiting if each.published_at < due}:
        finding = f"waits for further events of {count(len(sessions), 'session')}"
        return Level.NOTE, finding, "`sessions list` shows which, and `sessions show` for what."
    counts = Counter(
        each.progress for each in handlings if not (_came_before(each) or each.is_ignored)
    )
    finding = ", ".join(f"{number:,} {progress}" for progress, number in counts.most_common())
    return Level.OK, finding or "no delivery in that time", ""


def _came_before(it: Handling) -> bool:
    return it.progress is Progress.NO_RECORD and it.row.published_at < it.consumer.subscribed_at


def _cause(record: Record) -> str:
    return "a shared name" if record.refused else record.error or "no end recorded"
