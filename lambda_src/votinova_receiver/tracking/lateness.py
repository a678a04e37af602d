"""Whether a delivery has missed its deadline, also long after it was settled.

A verdict says only how things stand now. This looks back at the delivery's first run, by the
deadline that the subscription had at that time. A redo counts only while it is overdue.
"""

from ..settings import DEFAULT_DEADLINE
from .outcomes import Outcome, Remedy
from .requests import Request
from .verdicts import Duty, RowsOfSession, Verdict, first_arrivals
from .watches import Took, Watch


def was_late(watch: Watch, verdict: Verdict, rows_of_session: RowsOfSession) -> bool | None:
    """None if that isn't known."""
    row, requests = verdict.row, watch.requests(verdict.row)
    asked_while_owed = (it for it in requests if it.clock_at and not it.redo)
    was_overdue_then = any(_is_past(watch, it.clock_at, it.at) for it in asked_while_owed)
    if verdict.duty is Duty.OVERDUE or was_overdue_then:
        return True

    ends = [*filter(None, [verdict.first_done_at]), *_dismissals(requests)]
    if ends and not _is_past(watch, row.entered_at, min(ends)):
        return False  # the usual case, which needs no other row
    if not (ends or verdict.outcome is Outcome.DISMISSED):
        return None if _may_have_ended_late(watch, verdict) else False

    awaited, session = watch.consumer.own.after, []
    if row.event_type in awaited and row.session_id and verdict.has_a_record:
        session = [it for it in rows_of_session(row.session_id) if it.event_type in awaited]
    # Without a dismissal of its own, it ended with that of the event which it waited for.
    ends = ends or [at for it in session for at in _dismissals(watch.requests(it))]
    if not (ends and (started_at := _started_at(watch, verdict, requests, min(ends)))):
        return False
    if session and (row.is_test() or not watch.deadline_at(min(ends))):
        # By default, a session's time starts when the last of the awaited types first comes.
        came = first_arrivals(session)
        if set(awaited) - came.keys():  # it only waited, or else that row has expired
            return None if verdict.first_done_at else False
        started_at = max(started_at, *came.values())
    return _is_past(watch, started_at, min(ends))


def _is_past(watch: Watch, started_at: int, at: int) -> bool:
    return at - started_at > (watch.deadline_at(at) or DEFAULT_DEADLINE) * 1000


def _dismissals(requests: list[Request]) -> list[int]:
    return [request.at for request in requests if request.is_dismissal]


def _may_have_ended_late(watch: Watch, verdict: Verdict) -> bool:
    """For a delivery without a known time at which it was settled."""
    progress, receipt = verdict.progress, verdict.progress.receipt
    if verdict.outcome in (Outcome.TOO_OLD, Outcome.IGNORED):
        # It ended by the receipt's time, and perhaps earlier: a later copy can move that time.
        return bool(receipt and _is_past(watch, verdict.row.entered_at, receipt.at))
    is_unknown = verdict.outcome is Outcome.NOT_TRACKED or progress.remedy is Remedy.CHECK
    return is_unknown or verdict.outcome is Outcome.DONE


def _started_at(watch: Watch, verdict: Verdict, requests: list[Request], ended_at: int) -> int:
    """When the consumer first came to owe it, or 0 if it never did."""
    row = verdict.row
    took = watch.took(row, ended_at / 1000)
    asked = next((it for it in requests[1:] if it.at < ended_at), None)
    if asked and took is not Took.YES:
        return row.entered_at if asked.was_owed else asked.at
    return row.entered_at if took >= Took.ASSUMED or verdict.has_a_record else 0
