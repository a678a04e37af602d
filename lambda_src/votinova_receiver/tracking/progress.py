"""Finds how far a consumer has got with some deliveries.

It reads the records in the consumer's current table and former tables. It also checks whether an
operator has given up on a delivery with the `dismiss` command.
"""

from collections.abc import Sequence
from typing import NamedTuple

from ..ledger.rows import Row
from ..times import to_the_second
from .consumers import Consumer
from .instructions import Instruction
from .outcomes import (
    Outcome,
    Progress,
    Remedy,
    Risk,
    holds_up_its_session,
    progress_of,
    unknown,
)
from .receipts import Receipts, read_receipts
from .watches import Watch


class Question(NamedTuple):
    """A delivery whose progress is to be looked up."""

    row: Row
    instruction: Instruction
    # The table that the consumer was using when the delivery was sent, or "" if unknown.
    table: str


class Reading(NamedTuple):
    """One delivery, what the consumer's table says about it, and how far the work has got."""

    row: Row
    receipts: Receipts
    progress: Progress

    @property
    def first_done_at(self) -> int:
        """The time at which any handler first finished the delivery, or 0 if that is unknown."""
        if not self.receipts.is_first_run_done and self.progress.outcome is Outcome.DONE:
            return self.progress.receipt.finished_at if self.progress.receipt else 0
        return self.receipts.first_done_at

    def settled_at(self, progress: Progress) -> int:
        """Return the time at which the work was finished or dismissed, or 0 if that is unknown."""
        receipt_at = progress.receipt.at if progress.receipt else 0
        return self.first_done_at or progress.dismissed_at or receipt_at


def read_progress(watch: Watch, questions: Sequence[Question], now: float) -> list[Reading]:
    """Return the consumer's progress with each delivery, in the order of `questions`.

    If the consumer's current table has no record of a delivery, its former tables are read too.
    """
    todays = _read(watch.consumer, questions, now)
    readings = list(todays)
    for table in watch.former_tables:
        positions = [
            position
            for position, question in enumerate(questions)
            if not (todays[position].progress.receipt or readings[position].progress.is_settled)
            and _may_have_gone_to(table, question, watch)
        ]
        if not positions:
            continue
        former = watch.consumer.with_former_table(table)
        if not former:
            gone = unknown(Risk.FORMER_TABLE_IS_GONE)
            for position in positions:
                if questions[position].table == table:
                    readings[position] = todays[position]._replace(progress=gone)
            continue
        former_readings = _read(former, [questions[position] for position in positions], now)
        for position, earlier in zip(positions, former_readings, strict=True):
            was_sent_there = questions[position].table == table
            if better := _by_former_table(todays[position], earlier, was_sent_there, now):
                readings[position] = better
    return readings


def _may_have_gone_to(table: str, question: Question, watch: Watch) -> bool:
    """Whether the consumer may have been using `table` when it received the delivery.

    A deploy can replace a consumer's DynamoDB table. The records of earlier work stay in the old
    table, so the caller may have to look there too.
    """
    return table == question.table or table in watch.tables_since(question.row)


def without_receipts(questions: Sequence[Question], why: str) -> list[Reading]:
    """Answer each question with "not tracked", for a consumer whose table can't be read."""
    progress = Progress(Outcome.NOT_TRACKED, why, Remedy.DISMISS)
    return [
        Reading(question.row, Receipts(question.instruction), progress) for question in questions
    ]


def _read(consumer: Consumer, questions: Sequence[Question], now: float) -> list[Reading]:
    asked = [(question.row, question.instruction) for question in questions]
    all_receipts = read_receipts(consumer, asked, now)
    return [
        Reading(question.row, receipts, progress_of(consumer, question.row, receipts, now))
        for question, receipts in zip(questions, all_receipts, strict=True)
    ]


def _by_former_table(
    today: Reading, earlier: Reading, was_sent_there: bool, now: float
) -> Reading | None:
    """Return a corrected reading if the consumer's former table knows better, else None.

    `today` comes from the current table, and `earlier` from the former table. For example, the
    current table has no receipt for work that the former table shows as done.
    """
    row = today.row
    progress = earlier.progress
    if holds_up_its_session(row, today.receipts, now):
        # The current table says that the session is incomplete. If the former table shows it as
        # done, a replay would run the handler a second time, so leave the decision to a person.
        has_run = progress.is_settled and progress.receipt and progress.receipt.kept
        again = today.progress._replace(remedy=Remedy.CHECK, risk=Risk.DONE_IN_FORMER_TABLE)
        return today._replace(progress=again) if has_run else None
    if progress.is_settled:
        # The former table's receipt may be older than a replay that is still unfinished. So trust
        # the receipt only if the delivery was last sent while that table was in use, or if the work
        # finished after the delivery was last sent.
        last_sent_at = today.receipts.instruction.replayed_at or row.entered_at
        is_about_this_row = progress.receipt and progress.receipt.finished_at >= last_sent_at
        done = earlier._replace(progress=progress._replace(risk=Risk.DONE_IN_FORMER_TABLE))
        return done if was_sent_there or is_about_this_row else None
    if progress.outcome is Outcome.WAITING and was_sent_there:
        why = (
            f"{progress.why} The event is stored only in the consumer's former table, so it must "
            "be replayed."
        )
        return earlier._replace(progress=progress._replace(why=why, remedy=Remedy.REPLAY))
    return earlier if was_sent_there or holds_up_its_session(row, earlier.receipts, now) else None


def with_its_session(reading: Reading, session: Sequence[Reading], now: float) -> Progress:
    """Return a delivery's progress, taking the other deliveries of its session into account.

    Suppose that a handler needs two events of a session, A and B, and has only A. What to do about
    A then depends on B. For example, if an operator gives up on B with the `dismiss` command, the
    handler can't finish A. So A counts as dismissed too.
    """
    progress = reading.progress
    instruction = reading.receipts.instruction
    if progress.is_settled:
        return progress
    if instruction.is_dismissal:
        why = f"The delivery was dismissed at {to_the_second(instruction.at)}."
        return _dismissed(progress, why, instruction.at)

    awaited = progress.waits_for(now)
    lacking = [other for other in session if other.row.event_type in awaited]
    if dismissed := [other for other in lacking if other.receipts.instruction.is_dismissal]:
        types = " and ".join(sorted({other.row.event_type for other in dismissed}))
        at = min(other.receipts.instruction.at for other in dismissed)
        why = (
            f"The handler waits for {types} before it runs, but an operator dismissed the "
            f"session's delivery of {types}. So this delivery counts as dismissed too."
        )
        return _dismissed(progress, why, at)._replace(is_dismissed_with_its_session=True)
    return progress._replace(remedy=_remedy_in_its_session(reading, awaited, lacking))


def _remedy_in_its_session(
    reading: Reading, awaited: Sequence[str], lacking: Sequence[Reading]
) -> Remedy:
    """Return the action that would finish a delivery whose session handler is waiting.

    `awaited` lists the event types that the handler is still missing. `lacking` lists the
    deliveries of those types that the ledger has.
    """
    remedy = reading.progress.remedy
    if remedy is Remedy.REPLAY:
        return remedy
    if any(other.progress.outcome is Outcome.NO_RECORD for other in lacking):
        # Another delivery of the session never reached the handler. Replaying that other delivery
        # finishes this one too, so this one needs no action.
        return Remedy.WAIT
    types_in_ledger = {other.row.event_type for other in lacking}
    if reading.receipts.instruction.redo and awaited and types_in_ledger == set(awaited):
        # A redo is stuck, because the handler no longer has the session's other events. The ledger
        # has them all, so send the redo to the whole session.
        return Remedy.REDO_SESSION
    return remedy


def _dismissed(progress: Progress, why: str, at: int) -> Progress:
    return progress._replace(
        outcome=Outcome.DISMISSED, why=why, remedy=Remedy.NONE, dismissed_at=at
    )
