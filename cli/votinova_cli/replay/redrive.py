"""The `redrive` command lists a subscription's dead letters, or sends their events again."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated

from typer import Argument

from votinova_receiver.bus.envelope import entry_for
from votinova_receiver.errors import LedgerUnavailable
from votinova_receiver.ledger.rows import Action, Row
from votinova_receiver.tracking import Verdict

from ..deliveries.bulk import Job, Result, stop_if_locked_out
from ..deliveries.letter_listing import NOT_FOUND_AGAIN, show_letters, warn_of_unseen
from ..deployed import operator, subscriptions
from ..deployed.dead_letters import DeadLetters, Visit, entry_of
from ..deployed.deployment import StackChoice, find
from ..deployed.letter_format import DeadLetter
from ..deployed.tracking import Tracking
from ..errors import UserError
from ..options import RunOptions, examples
from ..terminal import print_note


@examples("redrive Sessions --dry-run", "redrive Sessions --yes")
def redrive(
    name: Annotated[str, Argument(metavar="SUBSCRIPTION")], options: RunOptions, stack: StackChoice
) -> bool:
    """Send a subscription's dead letters to that subscription again.

    Each dead letter is deleted once the bus has accepted its event. With --dry-run, the command
    only lists the dead letters. To delete one without sending it, use `deliveries dismiss`.
    """
    deployment = find(stack)
    tracking = Tracking(deployment)
    if options.dry_run:
        # A dry run only lists the dead letters, so don't require the rule to be working.
        rule = subscriptions.named(tracking.rules, name)
    else:
        rule = subscriptions.require(deployment, tracking.rules, name)
    queues = DeadLetters(deployment, rule, tracking.rules)
    if not queues.failures.queues:
        replay = deployment.address.quoted(f"replay --to {name} --skip-done --since 1d --dry-run")
        raise UserError(
            f"{name} has no dead-letter queue that you can read. To replay deliveries from the "
            f"ledger instead, start with {replay}."
        )
    noun = ("dead letter", "dead letters")
    job = Job(deployment, options, "redrive", "redriven", noun, f" to {name}")
    letters, missed = queues.read_all()
    if options.dry_run:
        show_letters(queues, letters, options.as_json)
    warn_of_unseen(queues, missed)
    if missed and not letters:
        return False
    if job.approve(len(letters), _forecast(queues, letters)):
        with queues.visit() as visit:
            job.follow(len(letters), _send_all(tracking, queues, visit, letters))
    elif letters:
        dismiss = deployment.address.quoted(f"deliveries dismiss --to {name} ID")
        print_note(f"To delete a dead letter without sending it, run {dismiss}.", "dim")
    return not (job.failed or missed)


def _forecast(queues: DeadLetters, letters: list[DeadLetter]) -> Iterator[str]:
    staying = [letter for letter in letters if queues.why_not_its_own(letter)]
    if staying:
        yield (
            f"Some dead letters don't appear to be this subscription's events, so {len(staying):,} "
            f"of them can't be sent to {queues.rule.name}, and will stay queued."
        )


def _send_all(
    tracking: Tracking, queues: DeadLetters, visit: Visit, letters: list[DeadLetter]
) -> Iterator[Result]:
    """Send each dead letter's event, and then delete the dead letter.

    A delivery that has failed several times has several dead letters, but is sent only once.
    """
    sent: set[str] = set()
    for letter, is_found in visit.find_again(letters):
        key = letter.content.event.idempotency_key if letter.content else ""
        if not is_found:
            result = Result(letter.name, NOT_FOUND_AGAIN)
        elif key in sent and not queues.why_not_its_own(letter):
            result = Result(letter.name, remark="the same event was just sent", is_dropped=True)
        else:
            result = _send(tracking, queues, letter)
        # Yield before deleting, so that a sent event is counted even if the deletion fails.
        yield result
        if not result.failure:
            sent.add(key)
            visit.delete(letter)


def _send(tracking: Tracking, queues: DeadLetters, letter: DeadLetter) -> Result:
    """Send one dead letter's event.

    The caller deletes the dead letter afterwards, unless the result is a failure.
    """
    deployment = tracking.deployment
    rule = queues.rule
    why_it_stays = queues.why_not_its_own(letter)
    if why_it_stays or not letter.content:
        return _stays(queues, letter, str(why_it_stays))
    row = deployment.ledger.get(letter.name)
    verdicts = tracking.verdicts_if_readable(rule.name, [row]) if row else []
    if remark := _why_it_needs_no_sending(verdicts):
        return Result(letter.name, remark=remark, is_dropped=True)
    if _may_be_done_in_a_former_table(tracking, rule.name, row, verdicts):
        if row:
            fix = "If the work is still needed, replay the delivery by its id"
        else:
            fix = "The ledger's row has expired. To resend the delivery, use Votinova's panel"
        why = (
            "the consumer may already have handled this delivery. Its table was replaced, and "
            f"only the former table would have the record. {fix}"
        )
        return _stays(queues, letter, why)
    entry = entry_of(letter.content, rule)
    if not rule.matches_entry(entry):
        return _stays(queues, letter, f"the rule of {rule.name} no longer matches it")
    if row:
        # The user may already have sent this delivery with `replay --redo`. Reuse that replay's
        # id, so that the consumer sees the two events as duplicates, and handles only one.
        if redo := max((verdict.redo for verdict in verdicts), default=""):
            entry = entry_for(rule.name, row, deployment.manifest.endpoint, redo)
        tracking.tracker.note_replay(rule.name, [row], deployment.caller)
    [error] = deployment.bus.put([entry])
    stop_if_locked_out([error])
    if error:
        return Result(letter.name, f"EventBridge answered {error}, so it stays in the queue")
    if row:
        by = deployment.caller
        with suppress(LedgerUnavailable):  # the event was sent, so delete its dead letter anyway
            operator.add_to_history(
                deployment.ledger, row, Action.REDRIVEN, by, deployment.now(), to=rule.name
            )
    return Result(letter.name)


def _stays(queues: DeadLetters, letter: DeadLetter, why: str) -> Result:
    """Return a failed `Result`, which leaves the dead letter in its queue."""
    dismiss = queues.deployment.address.quoted(
        f"deliveries dismiss --to {queues.rule.name}", letter.message_id
    )
    return Result(letter.name, f"{why}. The dead letter stays. If nobody needs it, run {dismiss}")


def _why_it_needs_no_sending(verdicts: list[Verdict]) -> str | None:
    if any(verdict.is_dismissed for verdict in verdicts):
        return "it was dismissed, so it isn't sent"
    if verdicts and all(verdict.progress.is_settled for verdict in verdicts):
        return "the consumer has handled it in the meantime"
    return None


def _may_be_done_in_a_former_table(
    tracking: Tracking, name: str, row: Row | None, verdicts: list[Verdict]
) -> bool:
    """Whether the consumer may have handled the delivery before its table was replaced."""
    if row:
        return any(verdict.may_be_done_in_a_deleted_table for verdict in verdicts)
    return any(watch.former_tables for watch in tracking.of(name))
