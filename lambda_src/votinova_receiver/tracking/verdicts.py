"""A verdict says where one delivery stands in one consumer, and what should become of its task."""

from dataclasses import dataclass

from ..ledger.rows import Row
from .outcomes import Outcome, Progress, Remedy, Risk
from .tasks import Stage, StoredTask, Task


@dataclass(frozen=True)
class Verdict:
    row: Row
    subscription: str
    function: str  # empty if the subscription's target keeps no receipts
    progress: Progress
    redo: str = ""  # the id of the latest redo; if set, `progress` describes that redo
    is_dismissed: bool = False  # true even if the dismissed delivery is also done
    replay_to: str = ""  # the subscription through which a replay would reach the function
    task: Task | None = None  # the task that should be stored; None if the consumer owes nothing
    stored: tuple[StoredTask, ...] = ()  # the delivery's tasks as they are stored at present
    is_shown: bool = True  # false if the row is of no concern to this consumer
    is_table_unread: bool = False  # the consumer's table couldn't be read
    first_done_at: int = 0  # when the original delivery was done, ignoring any redo; or 0
    has_a_record: bool = False  # the handler has a record of the original delivery, finished or not
    late: bool | None = None  # whether the work missed its deadline; None if that is unknown
    late_table: str = ""  # a table name to add to the row's `late_tables`, which records lateness

    @property
    def outcome(self) -> Outcome:
        return self.progress.outcome

    @property
    def is_uncertain(self) -> bool:
        return bool(self.task and self.task.stage is Stage.UNCERTAIN)

    @property
    def is_outstanding(self) -> bool:
        """Whether the consumer owes the delivery, even if the deadline hasn't passed yet."""
        return bool(self.task) and not self.is_uncertain

    @property
    def is_overdue(self) -> bool:
        return bool(self.task and self.task.stage is Stage.OVERDUE)

    @property
    def may_be_outstanding(self) -> bool:
        """Whether the consumer may owe the work: it isn't known to be settled or never sent."""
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
        """Whether a replay would fix the problem. `replay --overdue` sends such deliveries."""
        return self.is_problem and self.progress.remedy is Remedy.REPLAY

    @property
    def needs_a_decision(self) -> bool:
        """Whether the work is a problem that a replay wouldn't fix, or might repeat.

        `dismiss --overdue` dismisses such deliveries.
        """
        return self.is_problem and self.progress.remedy in (Remedy.CHECK, Remedy.DISMISS)

    @property
    def needs_no_replay(self) -> bool:
        """Whether the current handler has settled the delivery, in any table that it has had."""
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
        """The time at which the delivery was first done, or 0 if it is undone or has no time."""
        return self.first_done_at if self.outcome is Outcome.DONE else 0

    @property
    def delay_ms(self) -> int | None:
        """The milliseconds from the row's arrival until the work was done.

        This is None if `done_at` is 0, or if the row's session was done before the row arrived.
        """
        return self.done_at - self.row.entered_at if self.done_at >= self.row.entered_at else None
