"""A minimal consumer, for measuring the overhead of `@once()`."""

from votinova_receiver import Event, once


@once()
def handler(event: Event) -> None:
    print(event.type, event.session_id)
