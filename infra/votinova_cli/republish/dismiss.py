"""`deliveries dismiss`."""

from collections.abc import Iterable, Iterator
from typing import Annotated

from typer import Option

from votinova_receiver.bus.publisher import BATCH_ENTRIES
from votinova_receiver.bus.rules import BATCH_ROWS
from votinova_receiver.ledger.rows import Row
from votinova_receiver.ledger.schema import Key
from votinova_receiver.ledger.search import Selection, select
from votinova_receiver.tracking.bookmarks import Bookmark, dismiss_mark
from votinova_receiver.tracking.renewal import left_by
from votinova_receiver.tracking.verdicts import Verdict

from ..deployed.dead_letters import DeadLetters
from ..deployed.deployment import StackChoice, find
from ..deployed.failures import QueueIsGone, QueueIsUnreadable
from ..deployed.operator import named
from ..deployed.subscriptions import batches
from ..deployed.tracking import Tracking
from ..errors import UserError
from ..options import RowChoice, RunOptions, examples
from ..terminal import print_note
from .bulk import Job, Result, Snapshot
from .drop_letters import drop_after_a_dismissal, drop_chosen
from .requests import Requests

_FORECAST = (
    "That consumer will no longer owe them, under any of its subscriptions. A session that has "
    "begun is dismissed as a whole. No handler is stopped: a retry, or an event that a session "
    "still awaits, makes it act. Their dead letters are deleted. To undo this, replay a "
    "delivery by its id."
)
_OVERDUE = Option("--overdue", help="Only failed or overdue work that a replay may not finish.")


@examples("deliveries dismiss --to Summary --session s1", "deliveries dismiss --to Lms ID")
def dismiss(
    *,
    to: Annotated[
        str, Option(metavar="SUBSCRIPTION", help="The subscription that needn't do them.")
    ],
    rows: RowChoice,
    overdue: Annotated[bool, _OVERDUE] = False,
    options: RunOptions,
    stack: StackChoice,
) -> bool:
    """Give up on some deliveries for one subscription, and delete their dead letters.

    Use it for work that isn't needed, or that you have done by hand. A dead letter that is no
    Votinova event goes by the message id that `redrive NAME --dry-run` shows. For a
    ConsumerFunction, the work also stops being expected. A filter takes only unfinished work.
    """
    chosen = rows.parse(has_another_filter=overdue)
    tracking = Tracking(find(stack))
    lost = _marks_to_dismiss(tracking, to, chosen) if isinstance(chosen, list) else []
    if not (tracking.of(to) or lost):
        return _dismiss_for_a_plain_target(tracking, to, chosen, overdue, options)
    queues = _dead_letters_if_readable(tracking, to)
    went_well = True
    if isinstance(chosen, list) and queues and queues.failures.letters and not lost:
        # An id that names no work of this consumer can still name a dead letter.
        ledger = tracking.deployment.ledger
        unknown = [id for id in chosen if not tracking.verdicts(to, named(ledger, id))]
        if unknown:
            went_well = drop_chosen(queues, unknown, options)
            chosen = [id for id in chosen if id not in unknown]
            if not chosen:
                return went_well
            queues = _dead_letters_if_readable(tracking, to)
    dismissed: set[str] = set()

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
                    dismissed.add(row.delivery_id)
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
    went_well &= job.run(chosen, why_not, act, lambda: [_FORECAST], with_their_sessions)
    if queues:
        filters = None if isinstance(chosen, list) or overdue else chosen
        went_well &= drop_after_a_dismissal(queues, dismissed, filters, options)
    return went_well


def _dead_letters_if_readable(tracking: Tracking, to: str) -> DeadLetters | None:
    """A consumer's work can be dismissed even if its rule or its queue is out of reach."""
    if not any(rule.name == to for rule in tracking.rules):
        return None
    try:
        return DeadLetters(tracking.deployment, tracking.rule(to), tracking.rules)
    except (QueueIsGone, QueueIsUnreadable) as error:
        print_note(f"No dead letters will be deleted. {error}", "yellow")
        return None


def _dismiss_for_a_plain_target(
    tracking: Tracking, to: str, chosen: Selection | list[str], overdue: bool, options: RunOptions
) -> bool:
    """Nothing records what such a target has done, so only its dead letters can be dismissed."""
    queues = DeadLetters(tracking.deployment, tracking.rule(to), tracking.rules)
    if overdue:
        raise UserError(
            f"{to} has no deadline, so nothing is overdue. To dismiss its dead letters, give their "
            "ids, a filter such as --since 2h, or --all."
        )
    if not queues.failures.queues:
        raise UserError(f"{to} has no dead-letter queue that you can read, so nothing to dismiss.")
    return drop_chosen(queues, chosen, options)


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
