"""`deliveries dismiss`."""

from collections.abc import Iterable, Iterator
from typing import Annotated

from typer import Option

from votinova_receiver.bus.publisher import BATCH_ENTRIES
from votinova_receiver.ledger.rows import Row
from votinova_receiver.ledger.schema import Key
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.tracking.bookmarks import Bookmark, dismiss_mark
from votinova_receiver.tracking.renewal import left_by
from votinova_receiver.tracking.rules import BATCH_ROWS
from votinova_receiver.tracking.verdicts import Verdict

from ..deployed.deployment import StackChoice, find
from ..deployed.subscriptions import batches
from ..deployed.tracking import Tracking
from ..errors import UserError
from ..options import RowChoice, RunOptions, examples
from .bulk import Job, Result, Snapshot
from .requests import Requests

_FORECAST = (
    "That consumer will no longer owe them, under any of its subscriptions. A session that has "
    "begun is dismissed as a whole. No handler is stopped: a retry, or an event that a session "
    "still awaits, makes it act. To undo this, replay a delivery by its id."
)
_OVERDUE = Option("--overdue", help="Only failed or overdue work that a replay may not finish.")


@examples("deliveries dismiss --to Summary --session s1", "deliveries dismiss --to Lms ID")
def dismiss(
    *,
    to: Annotated[str, Option(metavar="SUBSCRIPTION", help="The one that needn't do them.")],
    rows: RowChoice,
    overdue: Annotated[bool, _OVERDUE] = False,
    options: RunOptions,
    stack: StackChoice,
) -> bool:
    """Stop expecting a consumer to do some deliveries.

    It is for a report that will never come, or work that you have made good by hand. A filter
    takes only what is outstanding.
    """
    chosen, tracking = rows.parse(has_another_filter=overdue), Tracking(find(stack))
    lost = _marks_to_dismiss(tracking, to, chosen) if isinstance(chosen, list) else []
    if not (tracking.of(to) or lost):
        tracked = ", ".join(tracking.tracked) or "none"
        gone = " For one that is gone, run what `status` gives." if tracking.left_undone() else ""
        raise UserError(f"No subscription {to} keeps receipts. These do: {tracked}.{gone}")

    def why_not(row: Row) -> str | None:
        return None if row.is_for_consumers() else f"{row.state}, so no consumer owes it"

    def is_wanted(verdict: Verdict) -> bool:
        if overdue:
            return verdict.needs_a_decision
        return isinstance(chosen, list) or verdict.may_be_outstanding

    def with_their_sessions(selected: Iterable[Row]) -> Iterator[Row]:
        """A replay of any row that wasn't dismissed could still run its session's handler."""
        taken = set[Key]()
        for batch in batches(selected, BATCH_ROWS):
            found = tracking.verdicts(to, batch, with_their_sessions=True)
            keys, judged = {row.key for row in batch}, {verdict.row.key for verdict in found}
            for row in (row for row in batch if row.key not in judged):
                job.refuse(row, f"not among the events that {to} subscribes to")
            wanted = [it for it in found if it.row.key in keys and is_wanted(it)]
            receipts = {
                it.progress.receipt.id
                for it in wanted
                if it.progress.receipt and it.may_be_outstanding
            }
            wanted += (
                it
                for it in found
                if it.may_be_outstanding
                and it.progress.receipt
                and it.progress.receipt.id in receipts
            )
            for row in sorted((verdict.row for verdict in wanted), key=lambda it: it.entered_at):
                if row.key not in taken:
                    taken.add(row.key)
                    yield row

    def act(confirmed: Snapshot) -> Iterator[Result]:
        for batch in batches(confirmed, BATCH_ENTRIES):
            Requests(tracking, to).dismiss(batch)
            yield from (Result(row.ref) for row in batch)

    noun = ("delivery", "deliveries")
    job = Job(tracking.deployment, options, "dismiss", "dismissed", noun, f" for {to}")
    if isinstance(chosen, list) and lost:
        if job.approve(len(lost), ["This covers the later deliveries that were left undone too."]):
            for bookmark in lost:
                _dismiss_with_its_rows(tracking, bookmark)
            job.follow(len(lost), (Result(bookmark.marked_id) for bookmark in lost))
        chosen = [id for id in chosen if all(bookmark.marked_id != id for bookmark in lost)]
        if not (chosen and tracking.of(to)):
            return True
    return job.run(chosen, why_not, act, lambda: [_FORECAST], with_their_sessions)


def _marks_to_dismiss(tracking: Tracking, to: str, ids: list[str]) -> list[Bookmark]:
    """The marks that the audit can't move, since their row or their consumer is gone."""
    named = (it for watch in tracking.of(to) for it in watch.bookmarks if it.marked_id in ids)
    found = [it for it in named if it.has_lost_its_row(tracking.deployment.ledger)]
    return found + [
        it for it in tracking.left_undone() if it.subscription == to and it.marked_id in ids
    ]


def _dismiss_with_its_rows(tracking: Tracking, bookmark: Bookmark) -> None:
    """A removed consumer's rows each get a dismissal, or it would owe them again on its return."""
    ledger, origin = tracking.deployment.ledger, tracking.deployment.origin
    if bookmark in tracking.left_undone():
        rows = select(ledger, Selection(bookmark.mark, bookmark.ended_at))
        requests = Requests(tracking, bookmark.subscription)
        for batch in batches(rows, BATCH_ROWS):
            requests.dismiss(left_by(ledger, bookmark, origin, batch))
    dismiss_mark(ledger, bookmark)
