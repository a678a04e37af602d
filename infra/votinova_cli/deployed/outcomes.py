"""What became of deliveries in the consumers, as the records of `once` have it."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

from votinova_receiver.consumer.environment import OWN_NAME
from votinova_receiver.consumer.outcomes import Progress, in_force, judge, overall
from votinova_receiver.consumer.records import Record, record_id, session_subject
from votinova_receiver.consumer.table import decode
from votinova_receiver.ledger.operator import may_be_forgotten
from votinova_receiver.ledger.rows import Row

from .consumers import BATCH_KEYS, Consumer
from .deployment import Deployment


class Attempted(NamedTuple):
    """One handler's part in a delivery."""

    name: str
    progress: Progress
    record: Record | None


class Handling(NamedTuple):
    """One consumer's part in a delivery."""

    consumer: Consumer
    row: Row
    progress: Progress
    handlers: list[Attempted]
    # A handler has no record, and wouldn't have one if it had done the work. A copy makes it act.
    is_unknown: bool
    may_repeat: bool = False  # that holds for some consumer of the subscription

    @property
    def is_settled(self) -> bool:
        return self.progress in (Progress.DONE, Progress.TOO_OLD) or self.is_ignored

    @property
    def is_ignored(self) -> bool:
        """The function only acts on sessions, and doesn't await this type."""
        return bool(self.consumer.writers) and not self.handlers

    @property
    def is_partial(self) -> bool:
        """Some handlers have had it, and another that takes such events hasn't."""
        return self.progress is Progress.NO_RECORD and any(each.record for each in self.handlers)

    @property
    def failures(self) -> list[Record]:
        """A retry that is under way doesn't undo the failure before it."""
        return [
            record
            for _, progress, record in self.handlers
            if record
            and (
                progress is Progress.FAILED
                or (progress is Progress.RUNNING and record.attempts > 1)
            )
        ]


def _of_rows(deployment: Deployment, consumer: Consumer, rows: Sequence[Row]) -> list[Handling]:
    # A function that hasn't said who writes to its table may run an earlier release.
    names = list(dict.fromkeys([*consumer.writers, OWN_NAME]))
    ids = [
        {
            name: _ids(deployment, consumer, name, row)
            for name in names
            if consumer.awaits(name, row)
        }
        for row in rows
    ]
    items = consumer.read(id for by_name in ids for each in by_name.values() for id in each)
    now, found = deployment.now(), []
    for row, by_name in zip(rows, ids, strict=True):
        handlers = []
        for name, its_ids in by_name.items():
            own, *others = (decode(items[id]) if id in items else None for id in its_ids)
            if name == OWN_NAME:
                record = in_force(own, others, now)
            else:  # once its session has a record, that speaks for each awaited delivery
                record = next(filter(None, (in_force(it, (), now) for it in (*others, own))), None)
            if record or name in consumer.writers:
                handlers.append(Attempted(name, judge(record, now), record))
        found.append(_handling(deployment, consumer, row, handlers))
    return found


def _handling(
    deployment: Deployment, consumer: Consumer, row: Row, handlers: list[Attempted]
) -> Handling:
    finishers = (it.name for it in handlers if it.progress is Progress.DONE)
    newest = max(
        (consumer.writers[it].since for it in finishers if it in consumer.writers), default=0
    )
    # After a rename, the old name neither misses a delivery nor keeps a failure that the new one
    # has made good.
    handlers = [
        each
        for each in handlers
        if not consumer.is_retired(each.name)
        or (each.record and (each.record.finished or each.record.at >= newest))
    ]
    silent = [consumer.writers[each.name] for each in handlers if not each.record]
    forgotten = bool(row.published_at) and may_be_forgotten(
        deployment.ledger, row, deployment.now()
    )
    is_unknown = not (handlers or consumer.writers) or any(
        forgotten or row.received_at <= it.since for it in silent
    )
    left_out = any(it.since < row.received_at and row.event_type in it.types for it in silent)
    progress = overall([each.progress for each in handlers], left_out)
    return Handling(consumer, row, progress, handlers, is_unknown)


def stream(
    deployment: Deployment, consumers: Sequence[Consumer], rows: Iterable[Row]
) -> Iterator[tuple[Handling, ...]]:
    """For each row, what each of a subscription's consumers made of it."""
    left = iter(rows)
    while batch := list(islice(left, BATCH_KEYS)):
        for all_ in zip(*(_of_rows(deployment, each, batch) for each in consumers), strict=True):
            shared = any(each.is_unknown for each in all_)
            yield tuple(each._replace(may_repeat=shared) for each in all_)


def _ids(deployment: Deployment, consumer: Consumer, name: str, row: Row) -> list[str]:
    writer = consumer.writers.get(name)
    is_older = name == OWN_NAME and (not writer or row.received_at <= writer.since)
    names = [name, *(consumer.former_names if is_older else ())]
    endpoint = deployment.manifest.endpoint
    ids = [record_id(each, endpoint, row.delivery_id) for each in names]
    if writer and writer.after and row.session_id:
        ids.append(record_id(name, endpoint, session_subject(row.session_id)))
    return ids
