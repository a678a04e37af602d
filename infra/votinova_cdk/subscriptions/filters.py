"""Checks what a subscription asks for: its event types, and its pattern on the body."""

from collections.abc import Collection, Mapping, Sequence

from votinova_receiver.protocol.event_types import SELECTORS, nearest

from ..validation import require, require_text


def check_events(known: Sequence[str], new: Sequence[str]) -> list[str]:
    require(
        all(isinstance(each, Collection) and not isinstance(each, str) for each in (known, new))
        and (known or new),
        'events must be a list with at least one entry, such as ["session.*"].',
    )
    for name in known:
        require_text("An entry of events", name, r"(?s).*", "a type or family")
        require(
            name in SELECTORS,
            f"Votinova has no event {name!r}. Did you mean {nearest(str(name))!r}? "
            "For a type that is newer than this package, use new_events=[...].",
        )
    for name in new:
        require_text(
            "An entry of new_events", name, r"[^*]{1,128}|[^*]{1,126}\.\*", "a type or family"
        )
    return list(dict.fromkeys([*known, *new]))


def check_where(where: object, path: str = "where") -> None:
    require(
        isinstance(where, Mapping) and where,
        f'{path} must be a pattern on the body, such as {{"session_id": ["abc"]}}.',
    )
    assert isinstance(where, Mapping)
    for name, wanted in where.items():
        inner = f"{path}[{name!r}]"
        if isinstance(wanted, Mapping):
            check_where(wanted, inner)
            continue
        require(
            isinstance(wanted, list | tuple) and wanted,
            f"{inner} must be a list of the values to match, such as [{wanted or 'abc'!r}].",
        )
        for alternative in wanted if name == "$or" else ():
            check_where(alternative, inner)
