"""`deliveries dismiss`."""

from collections.abc import Iterable, Iterator
from typing import Annotated

from typer import Option

from votinova_receiver.bus.publisher import BATCH_ENTRIES
from votinova_receiver.ledger.rows import Row
from votinova_receiver.ledger.schema import Key
from votinova_receiver.tracking.overdue import may_owe, review
from votinova_receiver.tracking.subscriptions import BATCH_ROWS

from ..deployed import subscriptions
from ..deployed.deployment import StackChoice, find
from ..deployed.subscriptions import Consumers, batches
from ..errors import UserError
from ..options import RowChoice, RunOptions, examples
from .bulk import Job, Result, Snapshot
from .requests import Requests

_FORECAST = (
    "That consumer will no longer owe them, under any of its subscriptions. A session that has "
    "begun is dismissed as a whole. To undo this, replay a delivery by its id."
)


@examples("deliveries dismiss --to Summary --session s1", "deliveries dismiss --to Lms ID")
def dismiss(
    *,
    to: Annotated[str, Option(metavar="SUBSCRIPTION", help="The one that needn't do them.")],
    rows: RowChoice,
    options: RunOptions,
    stack: StackChoice,
) -> bool:
    """Stop expecting a consumer to do some deliveries.

    It is for a report that will never come, or work that you have made good by hand. A filter
    takes only what isn't settled.
    """
    chosen, deployment = rows.parse(), find(stack)
    consumers = Consumers(deployment)
    if not consumers.of(to):
        tracked = ", ".join(sorted({it.subscription for it in consumers.declared.consumers}))
        raise UserError(f"No subscription {to} keeps receipts. These do: {tracked or 'none'}.")
    watches = [it for it in consumers.watches(subscriptions.find(deployment)) if it.name == to]
    rule, requests = watches[0].rule, Requests(deployment, to, consumers.tables(to))

    def why_not(row: Row) -> str | None:
        if not row.is_for_consumers():
            return f"{row.state}, so no consumer owes it"
        is_its = (rule and rule.matches(row)) or any(may_owe(watch, row) for watch in watches)
        return None if is_its else f"not among the events that {to} subscribes to"

    def with_their_sessions(found: Iterable[Row]) -> Iterator[Row]:
        """A session's deliveries share one piece of work, which any of them could still set off."""
        taken = set[Key]()
        for batch in batches(found, BATCH_ROWS):
            reviews = (review(it, deployment.ledger, batch, deployment.now()) for it in watches)
            findings = [it.finding for standings in reviews for it in standings if it.is_owed]
            findings += (
                consumers.findings(rule, filter(Row.is_for_consumers, batch)) if rule else []
            )
            keys, unsettled = (
                {row.key for row in batch},
                [it for it in findings if not it.is_settled],
            )
            work = {it.record.id for it in unsettled if it.record and it.row.key in keys}
            rows = list(batch) if isinstance(chosen, list) else []
            rows += (
                finding.row
                for finding in unsettled
                if finding.row.key in keys or (finding.record and finding.record.id in work)
            )
            for row in sorted(rows, key=lambda it: it.entered_at):
                if row.key not in taken:
                    taken.add(row.key)
                    yield row

    def act(confirmed: Snapshot) -> Iterator[Result]:
        for batch in batches(confirmed, BATCH_ENTRIES):
            requests.dismiss(batch)
            yield from (Result(row.ref) for row in batch)

    job = Job(deployment, options, "dismiss", "dismissed", ("delivery", "deliveries"), f" for {to}")
    return job.run(chosen, why_not, act, lambda rows: [_FORECAST], with_their_sessions)
