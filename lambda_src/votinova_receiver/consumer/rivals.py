"""Keeps a handler from taking another's record for its own, and skipping its work in silence.

A record that another function wrote is usually this one's from before a rename, and then it counts.
"""

import sys
from dataclasses import dataclass, field
from typing import Any

from ..errors import VotinovaError
from .action import Action
from .records import Record

MARK = "_votinova_action"  # on each handler


@dataclass
class Invocation:
    """Kept on Lambda's context, so that it ends with the invocation."""

    payload: Any = None  # what the handler that is at work was called with
    uses: dict[str, tuple[Action, Any]] = field(default_factory=dict)  # the first, by claim

    def note(self, record: Record, action: Action) -> tuple[Action, Any]:
        return self.uses.setdefault(record.holder or record.id, (action, self.payload))


def invocation(context: Any) -> Invocation:
    found: Invocation = getattr(context, "__dict__", {}).setdefault("_votinova", Invocation())
    return found


def objection(found: Record, mine: Record, action: Action, context: Any) -> VotinovaError | None:
    if mine.owner and found.owner not in ("", mine.owner):
        return VotinovaError(
            f"Another Lambda ({found.owner}) has taken this event in the same table. Give each its "
            'own table, or its own name, as in @once(subscription="Second"). If this one replaces '
            f"that, pass the name that it had: {mine.id.rpartition('#')[0]!r}."
        )
    now = invocation(context)
    first, payload = now.note(found, action)
    # One function with other captured values is another step, unless it has another copy.
    is_rival = not first.is_same(action) and (first.name != action.name or payload == now.payload)
    if found.function != action.name and (other := loaded(found.function)):
        # Two handlers can also meet in different invocations, or without a context to tell.
        is_rival |= context is None or not getattr(other, MARK, action).is_same(action)
    if not is_rival:
        return None
    return VotinovaError(
        f"{found.function or first.name} has taken this event, and {action.name} shares its "
        'records. Give the second its own name, as in @once(subscription="Second"), or call both '
        "from one handler."
    )


def loaded(name: str) -> object:
    """What a name such as `shop.jobs.handler` stands for in this process, if anything."""
    module, _, attribute = name.replace("/", ".").rpartition(".")
    return getattr(sys.modules.get(module), attribute, None)
