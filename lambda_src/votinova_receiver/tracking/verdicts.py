"""Defines `Verdict`, the report on how far one consumer has got with one delivery."""

from dataclasses import dataclass

from ..ledger.rows import Row
from .outcomes import Outcome, Progress, Remedy, Risk
from .tasks import Stage, StoredTask, Task


@dataclass(frozen=True)
class Verdict:
    row: Row
    subscription: str
    # The name of the consumer's Lambda function. Empty for a plain target, such as an SQS queue.
    function: str
    progress: Progress
    # The id of the latest redo. Empty if there has been no redo.
    redo: str = ""
    is_dismissed: bool = False  # an operator gave up on the delivery
    # The subscription through which a replay would reach the function. This is usually the same as
    # `subscription`, but a function can have several subscriptions.
    replay_to: str = ""
    task: Task | None = None  # the delivery's task after this check, or None
    stored: tuple[StoredTask, ...] = ()  # the delivery's tasks, as they were read from the ledger
    is_shown: bool = True  # false if the row is of no concern to this consumer
    is_table_unread: bool = False  # the consumer's table couldn't be read
    first_done_at: int = 0  # when the handler first finished the delivery; 0 if unknown
    has_a_record: bool = False  # the handler has a record of the delivery, finished or not
    late: bool | None = None  # whether the work missed its deadline; None if that is unknown
    # If the work was late and the row doesn't say so yet: the name to add to `row.late_tables`.
    late_table: str = ""

    @property
    def outcome(self) -> Outcome:
        return self.progress.outcome

    @property
    def is_uncertain(self) -> bool:
        return bool(self.task and self.task.stage is Stage.UNCERTAIN)

    @property
    def is_outstanding(self) -> bool:
        """Whether the consumer still has to finish the delivery, overdue or not."""
        return bool(self.task) and not (self.is_uncertain or self.progress.is_settled)

    @property
    def is_overdue(self) -> bool:
        return bool(self.task and self.task.stage is Stage.OVERDUE)

    @property
    def may_be_outstanding(self) -> bool:
        """Whether the consumer may still have to finish the delivery."""
        is_closed = self.progress.is_settled or self.outcome is Outcome.NOT_SENT
        return bool(self.function) and not is_closed

    @property
    def has_failed(self) -> bool:
        return bool(self.task and self.task.last_outcome is Outcome.FAILED)

    @property
    def is_problem(self) -> bool:
        """Whether the work is overdue or has failed. Only overdue work raises the alarm."""
        return self.is_overdue or (self.is_outstanding and self.has_failed)

    @property
    def needs_a_replay(self) -> bool:
        """Whether the work is overdue or has failed, and a replay would finish it."""
        return self.is_problem and self.progress.remedy is Remedy.REPLAY

    @property
    def needs_a_decision(self) -> bool:
        """Whether a person must decide what to do about overdue or failed work.

        Either no replay can help, or the function may have done the work without recording it, in
        which case a replay would do the work twice.
        """
        return self.is_problem and self.progress.remedy in (Remedy.CHECK, Remedy.DISMISS)

    @property
    def needs_no_replay(self) -> bool:
        """Whether the consumer has already finished the delivery, or skipped it on purpose.

        A receipt in a former table counts. A receipt from a different entry point doesn't.
        """
        is_done = self.progress.is_settled and not self.is_dismissed
        return is_done and self.progress.risk in (None, Risk.DONE_IN_FORMER_TABLE)

    @property
    def is_done_in_a_former_table(self) -> bool:
        return self.progress.is_settled and self.progress.risk is Risk.DONE_IN_FORMER_TABLE

    @property
    def may_be_done_in_a_deleted_table(self) -> bool:
        return self.progress.risk is Risk.FORMER_TABLE_IS_GONE

    @property
    def done_at(self) -> int:
        """When the work was first done, or 0 if it isn't done or no time was recorded."""
        return self.first_done_at if self.outcome is Outcome.DONE else 0

    @property
    def delay_ms(self) -> int | None:
        """The milliseconds from the row's arrival until the work was done.

        This is None if the finish time is unknown, or is before the row's arrival.
        """
        return self.done_at - self.row.entered_at if self.done_at >= self.row.entered_at else None
