"""Shows dead letters, as a table or as JSON."""

from collections.abc import Sequence

from ..deployed.dead_letters import DeadLetters
from ..deployed.letter_format import DeadLetter
from ..terminal import count, print_json, print_note, print_result, text
from .export import when

NOT_FOUND_AGAIN = (
    "SQS listed this dead letter at first, but didn't return it again. Retry this command shortly"
)
_WIDEST_ID_COLUMN = 64
_LONGEST_ERROR = 500


def show_letters(queues: DeadLetters, letters: Sequence[DeadLetter], as_json: bool) -> None:
    if as_json:
        for letter in letters:
            print_json(_as_data(queues, letter))
    elif letters:
        _print_table(queues, letters)


def warn_of_unseen(queues: DeadLetters, missed: int = 0) -> None:
    """Warn the user about any failed events that the command couldn't read."""
    for target in queues.failures.unread:
        print_note(f"The failed events of {target} can't be read, so they are left out.", "yellow")
    if missed:
        print_note(_not_handed_out(missed), "yellow")


def _not_handed_out(missed: int) -> str:
    return (
        f"SQS counted {count(missed, 'more dead letter')} than it returned. Another command may be "
        "reading the queue, or SQS's count may be out of date. Run this command again shortly."
    )


def _as_data(queues: DeadLetters, letter: DeadLetter) -> dict[str, str | None]:
    event = letter.content.event if letter.content else None
    return {
        "id": letter.name,
        "delivery_id": event.delivery_id if event else None,
        "message_id": letter.message_id,
        "event_type": event.type if event else None,
        "failed_at": when(letter.failed_at),
        "error": letter.error or None,
        "stays_because": queues.why_not_its_own(letter),
    }


def _print_table(queues: DeadLetters, letters: Sequence[DeadLetter]) -> None:
    """Print a line for each dead letter. Ids are never shortened, so that they can be copied."""
    id_width = min(max(len(letter.name) for letter in letters), _WIDEST_ID_COLUMN)
    type_width = max(len(_event_type(letter)) for letter in letters)

    def line(time: str, id: str, event_type: str, error: str) -> str:
        return f"{time:<20}  {id:<{max(id_width, 2)}}  {event_type:<{max(type_width, 4)}}  {error}"

    print_result(line("failed at", "id", "type", "error"), "dim")
    for letter in letters:
        time = f"{when(letter.failed_at)[:19]}Z"
        error = letter.error or "unknown"
        if len(error) > _LONGEST_ERROR:
            error = f"{error[:_LONGEST_ERROR]}... (--json gives all of it)"
        print_result(line(time, letter.name, _event_type(letter), error))
        if why := queues.why_not_its_own(letter):
            print_result(
                text(f"  Message {letter.message_id} stays in the queue: {why}.", "yellow")
            )


def _event_type(letter: DeadLetter) -> str:
    return letter.content.event.type if letter.content else "-"
