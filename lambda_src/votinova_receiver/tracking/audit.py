"""The audit, which finds the deliveries that a consumer hasn't finished by its deadline.

`opening.py` opens tasks for new deliveries, and `checking.py` checks the existing tasks.
"""

import sys
import traceback
from collections import defaultdict, deque
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from .. import aws
from ..bus.rules import Origin, all_rules, subscriptions_among
from ..functions.sweeper import RESERVE_MS
from ..functions.wiring import Wiring
from ..ledger.deliveries import Ledger
from ..ledger.table import Table
from ..times import millis
from . import legacy
from .checking import ConsumerAudit
from .checkpoints import Checkpoint, read_checkpoints
from .consumers import find_consumers
from .log import AuditLog
from .opening import open_tasks
from .watches import Watch, open_watches

_FINISHED = object()


class Audit:
    def __init__(self, wiring: Wiring) -> None:
        sys.set_int_max_str_digits(0)  # a delivery's JSON can hold an integer of any length
        self._settings = wiring.settings
        self._clock = wiring.clock
        self._log = AuditLog(wiring.telemetry())
        self._dynamodb = wiring.client("dynamodb", aws.AUDIT)
        self._events = wiring.client("events", aws.AUDIT)
        self._ssm = wiring.client("ssm", aws.AUDIT)
        table = Table(self._dynamodb, self._settings.table, wiring.sleep)
        self._ledger = Ledger(table, self._settings.retention)

    def __call__(self, context: Any) -> None:
        try:
            self._run(context)
        except Exception:
            self._log.run("failed", traceback.format_exc())

    def _run(self, context: Any) -> None:
        settings = self._settings
        now = millis(self._clock())
        # Read the checkpoints before listing the consumers. In the other order, a consumer that was
        # added between the two reads could have a checkpoint but be missing from the list. The
        # audit would then treat that consumer as removed.
        bookmarks = legacy.read_bookmarks(self._ledger)
        stored = legacy.with_bookmarks(read_checkpoints(self._ledger), bookmarks, now)
        declared = find_consumers(
            self._ssm, self._dynamodb, settings.consumers_path, settings.endpoint
        )
        if not (declared.consumers or declared.malformed or stored):
            return
        self._log.run("started")  # leaves a trace even if Lambda times out during the run
        region, account = context.invoked_function_arn.split(":")[3:5]
        origin = Origin(settings.endpoint, account, region)
        rules = list(subscriptions_among(all_rules(self._events, settings.bus), origin))
        watches = open_watches(declared, rules, stored, origin, now)
        legacy.include_older_tables(watches, now)
        self._log_departures(stored, watches)

        faults = [str(error) for error in declared.malformed.values()]
        faults += {
            f"The EventBridge rule of the subscription {watch.name} is gone."
            for watch in watches
            if not (watch.rule or watch.is_removed)
        }
        for fault in faults:
            self._log.run("failed", fault)
        audits = [
            ConsumerAudit(self._ledger, watch, self._log, self._clock, now) for watch in watches
        ]
        self._work_through(audits, bookmarks, now, context)
        self._tell_the_alarms(audits, declared.malformed)
        is_finished = all(audit.is_up_to_date for audit in audits) and not faults
        self._log.run("finished" if is_finished else "behind")

    def _work_through(
        self, audits: list[ConsumerAudit], bookmarks: legacy.Bookmarks, now: int, context: Any
    ) -> None:
        """Open and check each consumer's tasks, until Lambda's time is nearly up.

        Consumers whose last audit failed go last, so that they can't delay the others.
        """
        healthy = [audit for audit in audits if not audit.watch.checkpoint.failed_at]
        failing = [audit for audit in audits if audit.watch.checkpoint.failed_at]
        failing.sort(key=lambda audit: audit.watch.checkpoint.failed_at)
        for group in (healthy, failing):
            checks = (audit.steps(bookmarks) for audit in group)
            _take_turns([open_tasks(self._ledger, group, now), *checks], context)
            for audit in group:
                audit.save()

    def _log_departures(self, stored: Iterable[Checkpoint], watches: list[Watch]) -> None:
        """Log each subscription that has been removed or renamed since the last run."""
        present = {watch.name for watch in watches if not watch.is_removed}
        for checkpoint in stored:
            was_present = bool(checkpoint.spans[-1].pattern)
            if was_present and checkpoint.declared.subscription not in present:
                self._log.unsubscribed(checkpoint.declared.subscription)

    def _tell_the_alarms(self, audits: list[ConsumerAudit], malformed: Collection[str]) -> None:
        """Emit each subscription's `Overdue` metric, which drives its WorkOverdue alarm.

        If a check was incomplete and found nothing, emit no value. A 0 would clear the alarm,
        although a delivery that wasn't checked may be overdue.
        """
        by_name = defaultdict[str, list[ConsumerAudit]](list)
        for audit in audits:
            if not audit.watch.is_removed:
                by_name[audit.watch.name].append(audit)
        for name, consumer_audits in by_name.items():
            if any(audit.watch.is_converting for audit in consumer_audits):
                continue
            overdue = [row for audit in consumer_audits for row in audit.overdue.values()]
            has_seen_all = all(audit.has_seen_all for audit in consumer_audits)
            is_known = has_seen_all and name not in malformed
            if overdue or is_known:
                oldest = min(overdue, key=lambda row: row.entered_at, default=None)
                self._log.overdue(name, oldest)


def _take_turns(work: Iterable[Iterator[None]], context: Any) -> None:
    """Advance the iterators one step each in turn, until they end or time runs short.

    Taking turns keeps one consumer's backlog from holding up the other consumers.
    """
    turns = deque(work)
    while turns and context.get_remaining_time_in_millis() > RESERVE_MS:
        steps = turns.popleft()
        if next(steps, _FINISHED) is not _FINISHED:
            turns.append(steps)
