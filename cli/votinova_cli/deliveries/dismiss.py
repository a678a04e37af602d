"""The `deliveries dismiss` command, which gives up on deliveries for one subscription."""

from collections.abc import Iterable, Iterator
from typing import Annotated

from typer import Option

from votinova_receiver.bus.rules import BATCH_ROWS
from votinova_receiver.ledger.rows import Row
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.tracking import Verdict, Watch

from ..deployed.dead_letters import DeadLetters
from ..deployed.deployment import StackChoice, find
from ..deployed.failures import QueueIsGone, QueueIsUnreadable
from ..deployed.operator import named
from ..deployed.subscriptions import batches
from ..deployed.tracking import Tracking
from ..errors import UserError
from ..options import RowChoice, RunOptions, examples
from ..terminal import print_note
from .bulk import Job, Result, Snapshot
from .drop_letters import drop_after_a_dismissal, drop_chosen

ROWS_A_WRITE = 100
_FORECAST = (
    "The consumer will no longer be expected to finish these deliveries, and their dead letters "
    "will be deleted. That applies to all of the consumer's subscriptions. If the consumer has "
    "stored several events of a session to handle together, those events are dismissed together. "
    "Dismissing stops no handler that is running or being retried. To undo a dismissal, replay "
    "the delivery by its id."
)
_TO = Option(metavar="SUBSCRIPTION", help="The subscription to dismiss the deliveries for.")
_OVERDUE = Option(
    "--overdue",
    help="Dismiss only the overdue or failed deliveries that need your decision: a replay can't "
    "finish them, or might repeat their work. The subscription's target must be a "
    "ConsumerFunction.",
)


@examples("deliveries dismiss --to Summary --session s1", "deliveries dismiss --to Lms ID")
def dismiss(
    *,
    to: Annotated[str, _TO],
    rows: RowChoice,
    overdue: Annotated[bool, _OVERDUE] = False,
    options: RunOptions,
    stack: StackChoice,
) -> bool:
    """Give up on some deliveries for one subscription, and delete their dead letters.

    Use it for work that isn't needed, or that you have done by hand. If the subscription's target
    is a ConsumerFunction, dismissed deliveries no longer raise the WorkOverdue alarm.

    To list the dead letters and their ids, run `redrive NAME --dry-run`.
    """
    chosen = rows.parse(has_another_filter=overdue)
    tracking = Tracking(find(stack))
    watches = tracking.of(to) + tracking.tracker.removed(to)
    if not watches:
        return _dismiss_for_a_plain_target(tracking, to, chosen, overdue, options)
    dismissal = _Dismissal(tracking, watches, overdue, options)
    return dismissal.by_id(chosen) if isinstance(chosen, list) else dismissal.by_filter(chosen)


def _dismiss_for_a_plain_target(
    tracking: Tracking, to: str, chosen: Selection | list[str], overdue: bool, options: RunOptions
) -> bool:
    """Delete the chosen dead letters of a target that doesn't record its results, such as SQS."""
    queues = DeadLetters(tracking.deployment, tracking.rule(to), tracking.rules)
    if overdue:
        raise UserError(
            f"--overdue doesn't apply to {to}, because its target has no deadline for deliveries. "
            "To dismiss its dead letters, give their ids, a filter such as --since 2h, or --all."
        )
    if not queues.failures.queues:
        raise UserError(
            f"{to} has no dead-letter queue that you can read, so there is nothing to dismiss."
        )
    return drop_chosen(queues, chosen, options)


class _Dismissal:
    """Records that a consumer needn't finish some deliveries, and deletes their dead letters."""

    def __init__(
        self, tracking: Tracking, watches: list[Watch], only_overdue: bool, options: RunOptions
    ) -> None:
        self._tracking = tracking
        self._watches = watches
        self._name = watches[0].name
        self._only_overdue = only_overdue
        self._options = options
        noun = ("delivery", "deliveries")
        destination = f" for {self._name}"
        self._job = Job(tracking.deployment, options, "dismiss", "dismissed", noun, destination)
        self._is_by_id = False
        self._taken_ids: set[str] = set()

    def by_id(self, ids: list[str]) -> bool:
        self._is_by_id = True
        rows_by_id = self._look_up(ids)
        chosen = self._rows_for_the_consumer(rows_by_id)
        chosen_keys = {row.key for row in chosen}
        others = [id for id in ids if chosen_keys.isdisjoint(row.key for row in rows_by_id[id])]

        went_well = True
        queues = self._dead_letters()
        if others and queues and queues.failures.letters:
            # The ids in `others` match no delivery for this consumer, but they may still match dead
            # letters in the queue.
            went_well = drop_chosen(queues, others, self._options)
            if not chosen:
                return went_well
            queues = self._dead_letters()
        else:
            for id in others:
                self._job.add(Result(id, self._why_not(rows_by_id[id][-1])))
        return self._run(sorted(chosen, key=_arrival), queues, None) and went_well

    def _look_up(self, ids: list[str]) -> dict[str, list[Row]]:
        """Return the ledger's rows for each id, or a placeholder if the ledger has none.

        The placeholder lets the user dismiss a delivery whose row has expired.
        """
        ledger = self._tracking.deployment.ledger
        return {id: named(ledger, id) or [Row.with_id(id)] for id in ids}

    def _rows_for_the_consumer(self, rows_by_id: dict[str, list[Row]]) -> list[Row]:
        """Return the rows that a consumer of the --to subscription is supposed to handle."""
        rows = [row for same_id in rows_by_id.values() for row in same_id]
        # A row that concerns none of the consumers gets no verdict.
        judged = {verdict.row.key: verdict.row for verdict in self._verdicts(rows)}
        return [judged[row.key] for row in rows if row.key in judged]

    def by_filter(self, selection: Selection) -> bool:
        filters = None if self._only_overdue else selection
        return self._run(self._selected(selection), self._dead_letters(), filters)

    def _run(
        self, rows: Iterable[Row], queues: DeadLetters | None, filters: Selection | None
    ) -> bool:
        went_well = self._job.run_on(
            self._with_their_sessions(rows), self._act, lambda: [_FORECAST]
        )
        if queues:
            went_well &= drop_after_a_dismissal(queues, self._taken_ids, filters, self._options)
        return went_well

    def _selected(self, selection: Selection) -> Iterator[Row]:
        """Yield the rows that match the filters and may need dismissing."""
        tracker = self._tracking.tracker
        rows = []
        for watch in self._watches:
            for verdict in tracker.open_work(watch, even_if_unreadable=True):
                if selection.includes(verdict.row):
                    rows.append(verdict.row)
        rows.sort(key=_arrival)
        if self._only_overdue or all(watch.is_removed for watch in self._watches):
            yield from rows
            return
        # A task can outlive its row, and `select` can't find such a delivery. `open_work` returned
        # a placeholder row for it, which has no `state`.
        yield from (row for row in rows if not row.state)
        yield from filter(Row.is_for_consumers, select(self._tracking.deployment.ledger, selection))

    def _with_their_sessions(self, rows: Iterable[Row]) -> Iterator[Row]:
        """Yield the rows to dismiss, adding any rows that the handler processes together with them.

        For example, a handler may wait for two events of a session and then run once. Dismissing
        either event dismisses both.
        """
        for batch in batches(rows, BATCH_ROWS):
            verdicts = self._verdicts(batch)
            keys = {row.key for row in batch}
            of_the_batch = (verdict for verdict in verdicts if verdict.row.key in keys)
            wanted = [verdict for verdict in of_the_batch if self._is_wanted(verdict)]
            receipts = set(map(_receipt_of_open_work, wanted)) - {None}
            wanted += (
                verdict for verdict in verdicts if _receipt_of_open_work(verdict) in receipts
            )
            for row in sorted((verdict.row for verdict in wanted), key=_arrival):
                if row.delivery_id not in self._taken_ids:
                    self._taken_ids.add(row.delivery_id)
                    yield row

    def _is_wanted(self, verdict: Verdict) -> bool:
        if self._only_overdue:
            return verdict.needs_a_decision
        if verdict.is_table_unread and not self._is_by_id:
            # Without the consumer's table, even finished work looks unfinished. So dismiss only the
            # deliveries that have a task.
            return verdict.is_outstanding or verdict.is_uncertain
        return self._is_by_id or verdict.may_be_outstanding

    def _act(self, confirmed: Snapshot) -> Iterator[Result]:
        for batch in batches(confirmed, ROWS_A_WRITE):
            self._tracking.tracker.dismiss(self._name, batch, self._tracking.deployment.caller)
            yield from (Result(row.ref) for row in batch)

    def _verdicts(self, rows: list[Row]) -> list[Verdict]:
        tracker = self._tracking.tracker
        return [
            verdict
            for watch in self._watches
            for verdict in tracker.verdicts(watch, rows, even_if_unreadable=True)
        ]

    def _why_not(self, row: Row) -> str:
        if not row.state:
            return "not in the ledger"
        if not row.is_for_consumers():
            return f"{row.state}, so no consumer is expected to handle it"
        return f"not among the events that {self._name} subscribes to"

    def _dead_letters(self) -> DeadLetters | None:
        """Return the subscription's dead letters, or None if its rule or queue is unavailable."""
        tracking = self._tracking
        if not any(rule.name == self._name for rule in tracking.rules):
            return None
        try:
            return DeadLetters(tracking.deployment, tracking.rule(self._name), tracking.rules)
        except (QueueIsGone, QueueIsUnreadable) as error:
            print_note(f"No dead letters will be deleted. {error}", "yellow")
            return None


def _receipt_of_open_work(verdict: Verdict) -> str | None:
    """Return the id of the delivery's receipt, or None if it has none or is settled."""
    receipt = verdict.progress.receipt
    return receipt.id if receipt and verdict.may_be_outstanding else None


def _arrival(row: Row) -> int:
    return row.entered_at
