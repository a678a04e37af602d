"""Keeps a handler from taking another's record for its own, and skipping its work in silence.

A record that another function wrote is usually this one's from before a rename, and then it counts.
"""

import sys
from typing import Any

from ..errors import VotinovaError
from .action import Action
from .records import Record

MARK = "_votinova_action"  # on each handler


def refuse_a_rivals(found: Record, mine: Record, action: Action, context: Any) -> None:
    if mine.owner and found.owner not in ("", mine.owner):
        raise VotinovaError(
            f"Another Lambda ({found.owner}) has taken this event in the same table. Give each its "
            'own table, or its own name, as in @once(subscription="Second"). If this one replaces '
            f"that, pass the name that it had: {mine.id.rpartition('#')[0]!r}."
        )
    other = note_use(found, action, context)
    if other.is_same(action) and found.function != action.name:
        # Two handlers can also meet in different invocations.
        other = getattr(loaded(found.function), MARK, action)
    if not other.is_same(action):
        raise VotinovaError(
            f"{other.name} has taken this event, and {action.name} shares its records. Give the "
            'second its own name, as in @once(subscription="Second"), or call both from one '
            "handler."
        )


def note_use(record: Record, action: Action, context: Any) -> Action:
    """Return the first action that used the record in this invocation, whose context keeps that."""
    used: dict[str, Action] = getattr(context, "__dict__", {}).setdefault("_votinova_used", {})
    return used.setdefault(record.holder or record.id, action)


def loaded(name: str) -> object:
    """What a name such as `shop.jobs.handler` stands for in this process, if anything."""
    module, _, attribute = name.replace("/", ".").rpartition(".")
    return getattr(sys.modules.get(module), attribute, None)
