"""Builds the verdict on one delivery for one consumer.

The verdict says whether the work was late, and what an operator can do to finish the work.
"""

from collections.abc import Iterable

from ..bus.rules import Rule
from ..ledger.rows import LATENESS_UNKNOWN, Row, State
from ..times import millis, to_the_second
from .cases import Case, CaseReader
from .instructions import last_instruction
from .outcomes import ROW_IS_GONE, Outcome, Progress, Remedy
from .tasks import Stage, StoredTask, Task
from .verdicts import Verdict
from .watches import Watch

JUST_SENT_MS = 120_000  # for this long after a replay, `status` doesn't advise another replay
_NOT_SENT = "The delivery matched none of this consumer's subscriptions when it arrived."


def make_verdict(
    reader: CaseReader,
    case: Case,
    session: list[Case],
    progress: Progress,
    task: Task | None,
    remaining: Task | None,
    deadline: int,
) -> Verdict:
    """Build the verdict on one delivery for one consumer.

    `task` is the delivery's task before this check. `remaining` is the task after this check, or
    None if no work is left.
    """
    watch = reader.watch
    receipts = case.reading.receipts
    first_done_at = case.reading.first_done_at
    ended_late = bool(task and _ended_late(task, deadline, progress, case))
    is_noted = any(table in case.row.late_tables for table in watch.tables_since(case.row))
    is_overdue = bool(remaining and remaining.stage is Stage.OVERDUE)
    if not task and _was_never_sent(reader, case, progress):
        progress = progress._replace(outcome=Outcome.NOT_SENT, why=_NOT_SENT)
    rule = watch.rule_for(case.row)
    is_late = ended_late or is_noted or is_overdue
    return Verdict(
        row=case.row,
        subscription=watch.name,
        function=watch.consumer.declared.function,
        progress=_with_its_remedy(progress, case, session, rule, reader.now),
        redo=receipts.instruction.redo,
        is_dismissed=receipts.instruction.is_dismissal or bool(progress.dismissed_at),
        replay_to=rule.name if rule else watch.name,
        task=remaining,
        stored=case.stored,
        is_shown=_concerns(watch, case, task),
        is_table_unread=bool(reader.why_no_receipts),
        first_done_at=first_done_at,
        has_a_record=receipts.has_a_record,
        late=is_late or _if_not_known_to_be_late(watch, case.row, progress, first_done_at),
        late_table=watch.consumer.table.name if ended_late and not is_noted else "",
    )


def verdict_without_a_row(
    watch: Watch, stored: tuple[StoredTask, ...], remaining: Task | None
) -> Verdict:
    """Build the verdict for a task whose row has expired, or no longer concerns the consumer."""
    return Verdict(
        row=stored[0].task.in_place_of_its_row(),
        subscription=watch.name,
        function=watch.consumer.declared.function,
        progress=ROW_IS_GONE,
        replay_to=watch.name,
        task=remaining,
        stored=stored,
        is_shown=bool(remaining),
    )


def verdicts_of_a_plain_target(rule: Rule, rows: Iterable[Row], why: str) -> list[Verdict]:
    """Return the verdict "not tracked" for each row that the rule matches.

    Use this for a target that writes no receipts, such as an SQS queue.
    """
    verdicts = []
    for row in rows:
        if rule.matches(row) and row.is_for_consumers():
            instruction = last_instruction(row, [rule.name], {})
            verdicts.append(
                Verdict(
                    row=row,
                    subscription=rule.name,
                    function="",
                    progress=Progress(Outcome.NOT_TRACKED, why),
                    redo=instruction.redo,
                    is_dismissed=instruction.is_dismissal,
                    replay_to=rule.name,
                )
            )
    return verdicts


def _concerns(watch: Watch, case: Case, task: Task | None) -> bool:
    """Whether reports on this consumer should show the row."""
    if case.was_sent or watch.matches_today(case.row):
        return True
    # A pending row gets an uncertain task for every consumer, because any rule might match the row
    # by the time it is published. Such a task is no reason to show the row.
    is_merely_pending = task and task.stage is Stage.UNCERTAIN and case.row.state is State.PENDING
    return bool(task) and not is_merely_pending


def _ended_late(task: Task, deadline: int, progress: Progress, case: Case) -> bool:
    """Whether the work ended after `deadline`."""
    if not progress.is_settled or task.stage is Stage.UNCERTAIN:
        return False
    settled_at = case.reading.settled_at(progress)
    if not settled_at:  # a record written by the user's own code may have no timestamp
        return task.stage is Stage.OVERDUE
    return settled_at > deadline


def _if_not_known_to_be_late(
    watch: Watch, row: Row, progress: Progress, first_done_at: int
) -> bool | None:
    """For work that isn't marked as late: return False, or None if it may have been late."""
    if any(LATENESS_UNKNOWN + table in row.late_tables for table in watch.tables_since(row)):
        return None
    if first_done_at:
        return False
    has_no_time = progress.outcome in (Outcome.DONE, Outcome.NOT_TRACKED)
    return None if has_no_time or progress.remedy is Remedy.CHECK else False


def _was_never_sent(reader: CaseReader, case: Case, progress: Progress) -> bool:
    """Whether it is certain that the subscription never sent the row to the consumer."""
    if case.was_sent or case.by_pattern or reader.why_no_receipts:
        return False
    if progress.is_settled or progress.receipt:
        return False
    return reader.watch.knows_its_rule_at(case.row.entered_at)


def _with_its_remedy(
    progress: Progress, case: Case, session: list[Case], rule: Rule | None, now: float
) -> Progress:
    """Return `progress`, with its advice corrected where a replay would be pointless.

    That is the case if no rule matches the delivery, or if it has only just been replayed.
    """
    if progress.remedy in (Remedy.REPLAY, Remedy.REDO_SESSION) and not rule:
        why = "A replay can't reach this consumer: none of its EventBridge rules matches the event."
        return progress._replace(remedy=Remedy.DISMISS, why=why)
    if progress.remedy not in (Remedy.REPLAY, Remedy.CHECK):
        return progress
    # A session handler has one receipt for the whole session, so replaying any of the session's
    # events retries the same work. Find the latest replay among all those events.
    sharing = [case]
    if progress.receipt:
        sharing += [other for other in session if other.reading.progress.receipt]
    instructions = (sharer.reading.receipts.instruction for sharer in sharing)
    replay = max(instructions, key=lambda instruction: instruction.sent_at)
    was_just_sent = replay.was_replayed and replay.sent_at > millis(now) - JUST_SENT_MS
    has_been_tried = progress.receipt and progress.receipt.at >= replay.at
    if was_just_sent and not has_been_tried:
        why = f"The delivery was just sent again, at {to_the_second(replay.sent_at)}."
        return progress._replace(remedy=Remedy.JUST_SENT, why=why)
    return progress
