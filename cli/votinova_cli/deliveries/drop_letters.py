"""The part of `deliveries dismiss` that deletes dead letters."""

from collections.abc import Collection, Iterator, Sequence

from votinova_receiver.ledger.rows import Action, Row
from votinova_receiver.ledger.schema import delivery_key
from votinova_receiver.ledger.search import Selection
from votinova_receiver.times import millis

from ..deployed.dead_letters import DeadLetters, Visit
from ..deployed.letter_format import DeadLetter
from ..deployed.operator import add_to_history
from ..options import RunOptions
from ..terminal import count, print_note
from .bulk import Job, Result
from .letter_listing import NOT_FOUND_AGAIN, show_letters, warn_of_unseen

_FORECAST = (
    "A deleted dead letter can't be redriven. You can still replay its delivery for as long as the "
    "ledger has it."
)


def drop_chosen(queues: DeadLetters, chosen: Selection | list[str], options: RunOptions) -> bool:
    """Delete the dead letters that match the ids or filters. Return True if nothing failed."""
    job = _job(queues, options)
    in_queue, missed = queues.read_all()
    warn_of_unseen(queues, missed)
    if isinstance(chosen, list):
        letters = _named(queues, in_queue, chosen, job)
    else:
        letters = _selected(queues, in_queue, chosen)
    _ask_and_delete(queues, letters, job)
    return not (job.failed or missed)


def drop_after_a_dismissal(
    queues: DeadLetters, dismissed: Collection[str], chosen: Selection | None, options: RunOptions
) -> bool:
    """Delete the dead letters of the dismissed deliveries. Return True if nothing failed.

    Offer to delete any other dead letters that match the user's filters (`chosen`).
    """
    deleted = 0
    others = []
    with queues.visit() as visit:
        for letter in visit:
            if letter.name not in dismissed or queues.why_not_its_own(letter):
                others.append(letter)
            elif not options.dry_run:
                visit.delete(letter)
                deleted += 1
    if deleted:
        print_note(f"Deleted {count(deleted, 'dead letter')}.", "green")
    warn_of_unseen(queues, visit.missed)
    job = _job(queues, options)
    letters = _selected(queues, others, chosen) if chosen else []
    if letters:
        _ask_and_delete(queues, letters, job)
    return not (job.failed or visit.missed)


def _job(queues: DeadLetters, options: RunOptions) -> Job:
    noun = ("dead letter", "dead letters")
    return Job(queues.deployment, options, "dismiss", "dismissed", noun, f" of {queues.rule.name}")


def _ask_and_delete(queues: DeadLetters, letters: Sequence[DeadLetter], job: Job) -> None:
    if job.options.dry_run:
        show_letters(queues, letters, job.options.as_json)
    if job.approve(len(letters), [_FORECAST]):
        with queues.visit() as visit:
            job.follow(len(letters), _delete(queues, visit, letters))


def _named(
    queues: DeadLetters, in_queue: Sequence[DeadLetter], ids: list[str], job: Job
) -> list[DeadLetter]:
    """Return the dead letters that have these delivery ids or SQS message ids.

    Report each unmatched id to `job` as a failure.
    """
    wanted = set(ids)
    why_not = dict.fromkeys(ids, f"{queues.rule.name} has no dead letter with this id")
    letters = []
    for letter in in_queue:
        if letter.message_id in wanted:
            letters.append(letter)
        elif letter.name in wanted:
            if why := queues.why_not_its_own(letter):
                fix = f"To delete it anyway, give the id {letter.message_id}"
                why_not[letter.name] = f"{why}. {fix}"
            else:
                letters.append(letter)
    found = {id for letter in letters for id in (letter.name, letter.message_id)}
    for id in ids:
        if id not in found:
            job.add(Result(id, why_not[id]))
    return letters


def _selected(
    queues: DeadLetters, in_queue: Sequence[DeadLetter], selection: Selection
) -> list[DeadLetter]:
    own_letters = [letter for letter in in_queue if not queues.why_not_its_own(letter)]
    if others := len(in_queue) - len(own_letters):
        listing = queues.deployment.address.quoted(f"redrive {queues.rule.name} --dry-run")
        print_note(
            f"Leaving out {count(others, 'dead letter')} that may not belong to this subscription. "
            "To dismiss such a dead letter, give its SQS message id. "
            f"For details, run {listing}.",
            "yellow",
        )
    return [letter for letter in own_letters if _is_selected(queues, letter, selection)]


def _is_selected(queues: DeadLetters, letter: DeadLetter, selection: Selection) -> bool:
    """Return whether the dead letter's delivery matches the filters.

    --since applies to the delivery's arrival time, not to the time of the failure.
    """
    if selection == Selection():
        return True
    row = queues.deployment.ledger.get(letter.name) or _in_place_of_an_expired_row(letter)
    return selection.includes(row)


def _in_place_of_an_expired_row(letter: DeadLetter) -> Row:
    assert letter.content, "only a Votinova event can belong to a subscription"
    event = letter.content.event
    return Row(
        delivery_key(event.delivery_id),
        event_type=event.type,
        session_id=event.session_id or "",
        entered_at=millis(event.received_at.timestamp()),
    )


def _delete(queues: DeadLetters, visit: Visit, letters: Sequence[DeadLetter]) -> Iterator[Result]:
    """Find `letters` in the queue again, and delete them."""
    for letter, is_found in visit.find_again(letters):
        if is_found:
            visit.delete(letter)
            yield Result(letter.name)
            _note_on_its_row(queues, letter)
        else:
            yield Result(letter.name, NOT_FOUND_AGAIN)


def _note_on_its_row(queues: DeadLetters, letter: DeadLetter) -> None:
    """Add the deletion of a dead letter to its delivery's history in the ledger."""
    deployment = queues.deployment
    row = None if queues.why_not_its_own(letter) else deployment.ledger.get(letter.name)
    if row:
        now = deployment.now()
        name = queues.rule.name
        add_to_history(deployment.ledger, row, Action.DROPPED, deployment.caller, now, to=name)
