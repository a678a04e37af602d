"""What records say of a delivery. `once` and every command go by this alone."""

from collections.abc import Iterable
from enum import StrEnum

from .records import Record


class Progress(StrEnum):
    """Among several handlers, the first of these that any has is the delivery's."""

    FAILED = "failed"
    RUNNING = "running"
    WAITING = "waiting"  # for another event of its session
    DONE = "done"
    TOO_OLD = "too old"
    NO_RECORD = "no record"
    NOT_TRACKED = "not tracked"


def in_force(own: Record | None, former: Iterable[Record | None], now: float) -> Record | None:
    """The record that speaks for a handler: its own, or one under a name that it once had."""
    # Under a former name, a record that names its function is another handler's.
    found = [own, *(each for each in former if each and not each.function)]
    # DynamoDB deletes expired items days late.
    alive = [each for each in found if each and each.expires_at >= now]
    return max(
        alive, key=lambda it: (it.finished, judge(it, now) is Progress.RUNNING), default=None
    )


def judge(record: Record | None, now: float) -> Progress:
    if record is None:
        return Progress.NO_RECORD
    if record.refused:
        return Progress.FAILED
    if record.finished and not record.redo:
        return Progress.DONE
    if record.note:
        return Progress(record.note)
    return Progress.RUNNING if record.deadline >= now * 1000 else Progress.FAILED


def overall(each_handlers: Iterable[Progress], one_is_left_out: bool) -> Progress:
    """A Lambda may choose its handlers by the event's type, so one without a record needn't count.

    It does if it takes events of this type: the invocation may have ended before its turn.
    """
    first = min(each_handlers, key=list(Progress).index, default=Progress.NOT_TRACKED)
    is_over = first in (Progress.DONE, Progress.TOO_OLD)
    return Progress.NO_RECORD if is_over and one_is_left_out else first
