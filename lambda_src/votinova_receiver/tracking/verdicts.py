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
    redo: str = ""  # the id of the latest redo, which the progress is then about
    is_dismissed: bool = False  # also true of a delivery that was dismissed although it is done
    replay_to: str = ""  # the subscription through which a replay would reach the function
    task: Task | None = None  # as it should be stored now; None if the consumer owes nothing
    stored: tuple[StoredTask, ...] = ()  # as it is stored now
    is_shown: bool = True  # false if the row is of no concern to this consumer
    is_table_unread: bool = False  # the consumer's table couldn't be read
    first_done_at: int = 0  # when the delivery itself was done, whatever a redo did since; or 0
    has_a_record: bool = False  # of the delivery itself, finished or not
    late: bool | None = None  # whether it has missed its deadline; None if that is unknown
    late_table: str = ""  # a name that has yet to be added to the row's `late_tables`

    @property
    def outcome(self) -> Outcome:
        return self.progress.outcome

    @property
    def is_uncertain(self) -> bool:
        return bool(self.task and self.task.stage is Stage.UNCERTAIN)

    @property
    def is_outstanding(self) -> bool:
        """The consumer owes the delivery, whether or not it is overdue yet."""
        return bool(self.task) and not self.is_uncertain

    @property
    def is_overdue(self) -> bool:
        return bool(self.task and self.task.stage is Stage.OVERDUE)

    @property
    def may_be_outstanding(self) -> bool:
        """Nothing shows that the work is settled, or that it was never sent."""
        is_closed = self.progress.is_settled or self.outcome is Outcome.NOT_SENT
        return bool(self.function) and not is_closed

    @property
    def has_failed(self) -> bool:
        return bool(self.task and self.task.last_outcome is Outcome.FAILED)

    @property
    def is_problem(self) -> bool:
        """Overdue, or failed before its deadline. The alarm waits for the deadline."""
        return self.is_overdue or (self.is_outstanding and self.has_failed)

    @property
    def needs_a_replay(self) -> bool:
        """`replay --overdue` sends these."""
        return self.is_problem and self.progress.remedy is Remedy.REPLAY

    @property
    def needs_a_decision(self) -> bool:
        """`dismiss --overdue` takes these: a replay wouldn't finish them, or might repeat work."""
        return self.is_problem and self.progress.remedy in (Remedy.CHECK, Remedy.DISMISS)

    @property
    def needs_no_replay(self) -> bool:
        """Today's handler has finished with the delivery, in this table or in a former one."""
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
        """When it was first done, if it is done now and its receipt has a time. Otherwise 0."""
        return self.first_done_at if self.outcome is Outcome.DONE else 0

    @property
    def delay_ms(self) -> int | None:
        """From the row's time until it was done. None if its session was done before it came."""
        return self.done_at - self.row.entered_at if self.done_at >= self.row.entered_at else None
