"""The audit: after each sweep, it looks for the receipts of deliveries that reach their deadline.

It keeps only a bookmark for each consumer, so there is nothing to dismiss, and after an outage it
goes on from where it was. A bookmark moves after its lines are written: a crash can repeat a line,
but loses none.
"""

import traceback
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..errors import VotinovaError
from ..ledger.deliveries import Audited, Ledger
from ..ledger.rows import Row, State
from ..ledger.search import Selection, select
from ..protocol.contract import TEST_ID_PREFIX
from ..settings import Settings
from ..times import iso, millis
from ..tracking import subscriptions
from ..tracking.outcomes import Finding, Outcome, findings, missed_deadline
from ..tracking.subscriptions import Consumer, Rule
from .sweeper import RESERVE_MS
from .telemetry import Telemetry

if TYPE_CHECKING:
    from types_boto3_dynamodb import DynamoDBClient
    from types_boto3_events import EventBridgeClient
    from types_boto3_ssm import SSMClient

BATCH_ROWS = 500
ABSENT_MS = 600_000  # a consumer that the audit didn't see for so long was unsubscribed meanwhile


@dataclass(frozen=True)
class Audit:
    settings: Settings
    ledger: Ledger
    telemetry: Telemetry
    clock: Callable[[], float]
    dynamodb: "DynamoDBClient"
    events: "EventBridgeClient"
    ssm: "SSMClient"

    def __call__(self, context: Any) -> None:
        try:
            self._run(context)
        except Exception:
            self.telemetry.audit("failed", traceback.format_exc())

    def _run(self, context: Any) -> None:
        path, endpoint = self.settings.consumers_path, self.settings.endpoint
        found = subscriptions.find_consumers(self.ssm, self.dynamodb, path, endpoint)
        # A consumer that an earlier release deployed has declared no deadline.
        if not (consumers := [each for each in found if each.declared.receipts]):
            return
        self.telemetry.audit("started")  # so that a run which Lambda cuts short isn't silent
        region, account = context.invoked_function_arn.split(":")[3:5]
        rules = subscriptions.all_rules(self.events, self.settings.bus)
        origin = subscriptions.Origin(endpoint, account, region)
        by_name = {it.name: it for it in subscriptions.subscriptions_among(rules, origin)}

        # They take turns, so that neither a backlog nor a broken table holds up another consumer.
        turns = deque(self._audit(it, by_name.get(it.subscription)) for it in consumers)
        is_whole = True
        while turns and context.get_remaining_time_in_millis() > RESERVE_MS:
            try:
                if next(turn := turns.popleft(), False):
                    turns.append(turn)
            except Exception:
                is_whole = False
                self.telemetry.audit("failed", traceback.format_exc())
        self.telemetry.audit("finished" if is_whole and not turns else "behind")

    def _audit(self, consumer: Consumer, rule: Rule | None) -> Iterator[bool]:
        """Audit the rows that are due. It yields after each batch, for the next consumer."""
        if rule is None:
            raise VotinovaError(f"The rule of {consumer.subscription} is gone.")
        name, takes = f"{consumer.subscription}/{consumer.table.name}", consumer.declared.takes
        mark, now = self.ledger.audited(name), millis(self.clock())
        # Rows from before a change of the pattern, or from a time without the subscription, may
        # never have been meant for it. Any other deploy leaves the bookmark as it is.
        is_new = mark.takes != takes or consumer.subscribed_at > mark.at + ABSENT_MS
        since = consumer.subscribed_at if is_new else mark.until
        self.ledger.set_audited(name, Audited(since, takes, now))
        due = Selection(since + 1, now - consumer.deadline_ms)
        for batch in _batches(select(self.ledger, due), BATCH_ROWS):
            rows = [row for row in batch if row.is_for_consumers() and rule.matches(row)]
            for it in findings(consumer, rows, self.clock()):
                if not (it.is_ignored or it.request.id):  # whoever asks for a redo sees it through
                    self.telemetry.outcome(_line(it), missed_deadline(consumer, it))
            self.ledger.set_audited(name, Audited(batch[-1].entered_at, takes, now))
            yield True


def _line(it: Finding) -> dict[str, Any]:
    row, is_timed = it.row, it.outcome is Outcome.DONE and it.done_at
    return {
        "delivery_id": row.delivery_id,
        "session_id": row.session_id or None,
        "event_type": row.event_type,
        "entered_at": iso(row.entered_at),
        "test": row.delivery_id.startswith(TEST_ID_PREFIX),
        "handed_over": int(row.state is State.PUBLISHED),
        "subscription": it.request.to,
        "function": it.function,
        "outcome": it.outcome,
        "error": (it.record and it.record.error) or None,
        "delay_ms": max(0, it.done_at - row.entered_at) if is_timed else None,
    }


def _batches(rows: Iterable[Row], size: int) -> Iterator[list[Row]]:
    """The bookmark is a time, so rows of the same millisecond stay in one batch."""
    batch: list[Row] = []
    for row in rows:
        if len(batch) >= size and row.entered_at != batch[-1].entered_at:
            yield batch
            batch = []
        batch.append(row)
    if batch:
        yield batch
