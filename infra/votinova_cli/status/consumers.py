"""What each tracked consumer has failed on or is overdue with, however long ago that came."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from votinova_receiver.bus.envelope import selectors_of
from votinova_receiver.ledger.rows import Row, State
from votinova_receiver.ledger.schema import Key
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.protocol.contract import selects
from votinova_receiver.times import LAST_DATE, millis
from votinova_receiver.tracking.bookmarks import Batch, read_batches
from votinova_receiver.tracking.outcomes import Finding, Outcome, why_untracked
from votinova_receiver.tracking.overdue import review
from votinova_receiver.tracking.subscriptions import BATCH_ROWS, Rule
from votinova_receiver.tracking.watches import Watch

from ..deliveries import advice
from ..deliveries.export import when
from ..deployed.subscriptions import Consumers, batches
from ..terminal import duration, progress, text
from .check import RESTORE, Line, Survey, guarded, note, ok, problem

NAMED_ROWS = 3
Stretch = tuple[int, int]  # of the ledger, by the times of its first and last row


def outcomes(survey: Survey) -> Iterator[Line]:
    """It reads the ledger once for all consumers. An error ends only its own consumer's check."""
    deployment, consumers = survey.deployment, Consumers(survey.deployment)
    survey.consumers += consumers.declared.consumers
    for name, error in consumers.declared.malformed.items():
        yield problem(f"{name}: its consumer can't be audited", str(error))
    if not (watches := consumers.watches(survey.subscriptions)):
        return
    by_consumer = defaultdict(list)
    for watch in watches:
        by_consumer[watch.name, watch.consumer.table.name].append(watch)
    tallies = [_Tally(survey, by_consumer[key]) for key in sorted(by_consumer)]
    for tally in tallies:
        tally.attempt(tally.notice_changes)
    requests = read_batches(deployment.ledger, min(it.bookmark.requests_until for it in watches))
    stretches = _joined(it for tally in tallies for it in tally.choose_stretches(requests))
    with progress("Reading receipts", None) as advance:
        for first, last in stretches:
            for batch in batches(select(deployment.ledger, Selection(first, last)), BATCH_ROWS):
                for tally in tallies:
                    tally.attempt(partial(tally.add, batch))
                advance(len(batch))
    for tally in tallies:
        is_one_of_several = len(consumers.tables(tally.name)) > 1
        about = tally.name + (f" in {tally.consumer.function}" if is_one_of_several else "")
        lines = guarded("Consumer", partial(_lines, tally, about), about)
        yield from tally.errors or lines


class _Tally:
    """The undone work of one subscription's consumer, with that of the table's former ones."""

    def __init__(self, survey: Survey, watches: list[Watch]) -> None:
        self.deployment, self.watches = survey.deployment, watches
        self.name, self.rule, self.consumer = watches[0].name, watches[0].rule, watches[0].consumer
        table = self.consumer.table.name
        names = {it.subscription for it in survey.consumers if it.table.name == table}
        feeding = (rule for rule in survey.subscriptions if rule.name in names)
        # The rules of all the subscriptions that feed this table, with this one's first.
        self.rules = sorted(feeding, key=lambda it: it.name != self.name)
        self.stretches: list[Stretch] = []
        self.undone: dict[Key, Finding] = {}  # overdue, or failed before their deadline
        self.bystanders: dict[Key, Finding] = {}  # what a command for a span of time would touch
        # The times of rows that the rule takes today, but didn't when they came. A command for a
        # span of time would touch those too.
        self.unseen: list[int] = []
        self.errors: list[Line] = []

    def attempt(self, step: Callable[[], None]) -> None:
        def run() -> list[Line]:
            step()
            return []

        self.errors = self.errors or guarded("Consumer", run, self.name)

    def notice_changes(self) -> None:
        for watch in self.watches:
            watch.notice_changes(millis(self.deployment.now()))

    def choose_stretches(self, requests: list[Batch]) -> list[Stretch]:
        """The spans to read: from the audit's mark on, and older ones that it is yet to check."""
        found = []
        for watch in [] if self.errors else self.watches:
            bookmark = watch.bookmark
            starts = filter(None, [bookmark.mark, bookmark.look_back, bookmark.until + 1])
            found.append((min(starts), LAST_DATE))
            found += ((recheck.first, recheck.last) for recheck in bookmark.rechecks)
            found += ((batch.first, batch.last) for batch in watch.unreached(requests))
        self.stretches = _joined(found)
        return self.stretches

    def add(self, batch: list[Row]) -> None:
        ledger, now = self.deployment.ledger, self.deployment.now()
        rows = [row for row in batch if self.has_read(row.entered_at, row.entered_at)]
        reviewed = set()
        for watch in self.watches:
            for finding, is_owed, is_overdue, _ in review(watch, ledger, rows, now):
                reviewed.add(key := finding.row.key)
                if is_overdue or (is_owed and finding.has_failed):
                    self.undone[key] = _without_body(finding, self.rules)
                elif not finding.is_settled or (
                    finding.doubts and not finding.request.is_dismissal
                ):
                    self.bystanders[key] = _without_body(finding, self.rules)
        unseen = (row for row in rows if row.key not in reviewed and row.is_for_consumers())
        self.unseen += (row.entered_at for row in unseen if self.rule and self.rule.matches(row))

    def has_read(self, first: int, last: int) -> bool:
        return any(start <= first and last <= end for start, end in self.stretches)

    def is_safe(self, touched: Iterable[Finding], first: int, last: int) -> bool:
        times = [*self.unseen, *(finding.row.entered_at for finding in touched)]
        return self.has_read(first, last) and not any(first <= at <= last for at in times)


def _without_body(finding: Finding, rules: list[Rule]) -> Finding:
    """To save memory. Patterns need the body, so a gap first gets the rule that can replay it."""
    lean = replace(finding, row=replace(finding.row, body=b""))
    if not finding.is_gap:
        return lean
    if rule := next((it for it in rules if it.matches(finding.row)), None):
        return replace(lean, request=finding.request._replace(to=rule.name))
    return replace(lean, is_gap=False, why="No rule of this consumer takes it now.")


def _lines(tally: _Tally, about: str) -> Iterator[Line]:
    if tally.errors:
        return
    found = [*_problems(tally), *_never_sent(tally)]
    untracked = [it.why for it in tally.bystanders.values() if it.outcome is Outcome.NOT_TRACKED]
    if not found and (untracked or not tally.consumer.own.name):
        why = untracked[0] if untracked else why_untracked(tally.consumer)
        found.append(note("not tracked", why, f"Not checked: {about} is not tracked."))
    for line in found or [ok("nothing failed or overdue")]:
        yield line._replace(finding=f"{about}: {line.finding}")


def _problems(tally: _Tally) -> Iterator[Line]:
    """One for each cure: a replay, a dismissal, or none that a command could bring."""
    deployment, name = tally.deployment, tally.name
    undone = sorted(tally.undone.values(), key=lambda it: it.row.entered_at)
    if not tally.rule:
        fix = [*_oldest(undone), f"Restore it, and check again. {RESTORE}"]
        yield problem(f"its rule is gone, with {len(undone):,} undone so far", "\n".join(fix))
        return
    everything = tally.bystanders | tally.undone
    missing = {_event(it) for it in everything.values() if it.outcome is Outcome.NO_RECORD}
    reported = {_event(finding) for finding in undone}
    gaps, hopeless, passing = [], [], []
    for finding in undone:
        lacking = {(finding.row.session_id, kind) for kind in finding.awaited(deployment.now())}
        if finding.is_gap:
            gaps.append(finding)
        elif finding.row.state is State.PENDING or finding.outcome is Outcome.RUNNING:
            passing.append(finding)
        # This delivery waits for another one, which the ledger has. Sending that one finishes both,
        # so this one needs no command of its own.
        elif lacking & missing:
            passing += [] if lacking & reported else [finding]
        else:
            hopeless.append(finding)

    def others_than(chosen: list[Finding]) -> list[Finding]:
        keys = {finding.row.key for finding in chosen}
        return [finding for key, finding in everything.items() if key not in keys]

    for to in sorted({gap.request.to for gap in gaps}):
        through_it = [gap for gap in gaps if gap.request.to == to]
        # A copy does nothing to a delivery that waits for the rest of its session.
        touched = [it for it in others_than(through_it) if it.outcome is not Outcome.WAITING]
        is_safe = partial(tally.is_safe, touched) if to == name else None
        yield _problem(tally, through_it, advice.fill(deployment, to, through_it, is_safe))
    if hopeless:
        is_safe = partial(tally.is_safe, others_than(hopeless))
        dismiss = ["deliveries", "dismiss", "--to", name]
        replay = deployment.address.command(
            "replay", "--to", name, "--skip-done", ids=[hopeless[0].row.ref]
        )
        is_in_doubt = not tally.consumer.has_receipts or any(it.is_unknown for it in hopeless)
        cure = (
            [f"If you know that one never ran, replay it, as in `{replay}`."] if is_in_doubt else []
        )
        cure += ["If the work is done by hand or isn't needed, run:"]
        yield _problem(
            tally, hopeless, [*cure, *advice.with_rows(deployment, dismiss, hopeless, is_safe)]
        )
    if passing:
        yield _problem(tally, passing, ["That may end by itself, so check again shortly."])


def _event(finding: Finding) -> tuple[str, str]:
    return finding.row.session_id, finding.row.event_type


def _problem(tally: _Tally, undone: list[Finding], cure: Iterable[str]) -> Line:
    deadline = duration(tally.consumer.deadline_ms / 1000)
    failed = [finding for finding in undone if finding.has_failed]
    errors = Counter((it.record and it.record.error) or "no error recorded" for it in failed)
    causes = ", ".join(error for error, _ in errors.most_common(3))
    parts = [f"failed on {len(failed):,} ({causes})"] if failed else []
    for outcome, number in Counter(it.outcome for it in undone if not it.has_failed).items():
        is_missing = outcome is Outcome.NO_RECORD
        amount = f"no record of {number:,}" if is_missing else f"{number:,} {outcome}"
        parts.append(f"{amount} after over {deadline}")
    reasons = list(dict.fromkeys(finding.why for finding in undone if not finding.is_gap))
    return problem("; ".join(parts), "\n".join([*_oldest(undone), *reasons[:NAMED_ROWS], *cure]))


def _oldest(undone: list[Finding]) -> Iterator[str]:
    for row in (finding.row for finding in undone[:NAMED_ROWS]):
        session = f" of the session {row.session_id}" if row.session_id else ""
        # A line break in a body's text must not begin a line that passes for a command.
        yield text(f"{when(row.entered_at)[:19]}Z {row.ref}, {row.event_type}{session}").plain
    if len(undone) > NAMED_ROWS:
        yield f"and {len(undone) - NAMED_ROWS:,} more"


def _never_sent(tally: _Tally) -> Iterator[Line]:
    """A session handler waits for good if no subscription of its function takes a type."""
    taken = [selector for rule in tally.rules for selector in selectors_of(rule.pattern)]
    never = [kind for kind in tally.consumer.own.after if not selects(taken, kind)]
    if never and tally.rule:
        fix = "Add that to the subscription's events, deploy, and check again."
        yield problem(f"a handler awaits {', '.join(never)}, which it is never sent", fix)


def _joined(stretches: Iterable[Stretch]) -> list[Stretch]:
    found: list[Stretch] = []
    for first, last in sorted(stretches):
        if found and first <= found[-1][1] + 1:
            found[-1] = found[-1][0], max(last, found[-1][1])
        else:
            found.append((first, last))
    return found
