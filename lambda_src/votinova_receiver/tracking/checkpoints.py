"""Stores each consumer's checkpoint: what the audit remembers from one run to the next."""

import json
from dataclasses import dataclass, field
from itertools import chain
from typing import NamedTuple

from ..declaration import ConsumerParameter
from ..ledger.deliveries import Ledger
from ..ledger.rows import Item, text
from ..ledger.schema import CHECKPOINT_PARTITION, Key
from ..ledger.table import Query, update
from .patterns import Span


class Window(NamedTuple):
    """A period that has been read from the ledger's index, and how many rows were found in it."""

    first: int
    last: int
    rows: int


class Conversion(NamedTuple):
    """The progress of converting an earlier release's state to the current format."""

    source: str  # a hash of the old state, to detect whether it has changed since
    read_until: int
    last: int  # the rows up to this time have to be converted


@dataclass
class Checkpoint:
    # A copy of the consumer's SSM parameter. Removing the consumer deletes that parameter, and the
    # audit then needs this copy to find the consumer's table.
    declared: ConsumerParameter
    spans: list[Span]  # the event patterns that the consumer's rule has had, and when
    read_until: int  # the ledger's rows up to this time have been read for this consumer
    # Periods that will be read a second time, because the ledger's index can lag.
    to_read_again: list[Window] = field(default_factory=list)
    # The keys that this consumer had before a deploy renamed its subscription or replaced its
    # table. Each key, "<subscription>/<table>", maps to the time of that deploy.
    former: dict[str, int] = field(default_factory=dict)
    # A round is one pass over all the consumer's tasks. It can take several runs of the audit.
    next_round_at: int = 0  # when the next round starts
    round_after_id: str = ""  # the last delivery id that the current round has checked
    has_receipts: bool = False  # whether the audit has ever found a receipt in this table
    failed_at: int = 0  # when the last check of this consumer failed, or 0 if it succeeded
    conversion: Conversion | None = None

    @property
    def key(self) -> str:
        return key_for(self.declared)

    @property
    def is_converting(self) -> bool:
        return bool(self.conversion and self.conversion.read_until < self.conversion.last)


def key_for(declared: ConsumerParameter) -> str:
    return f"{declared.subscription}/{declared.table}"


def read_checkpoints(ledger: Ledger) -> list[Checkpoint]:
    pages = ledger.table.pages(Query(None, "#pk = :pk", {"pk": CHECKPOINT_PARTITION}))
    return [_decode(item) for item in chain.from_iterable(pages)]


def save(ledger: Ledger, checkpoint: Checkpoint, run_at: int, may_expire: bool) -> None:
    """Store a checkpoint, unless a later run of the audit has already stored a newer one.

    `may_expire` gives the checkpoint a TTL. Pass True only if the consumer has been removed and has
    no tasks left.
    """
    change = "SET #state = :state, #run_at = :run_at"
    values: dict[str, str | int] = {"state": _encode(checkpoint), "run_at": run_at}
    if may_expire:
        change += ", #expires_at = if_not_exists(#expires_at, :expiry)"
        values["expiry"] = ledger.expiry(run_at / 1000)
    else:
        change += " REMOVE #expires_at"
    key = Key(CHECKPOINT_PARTITION, checkpoint.key)
    ledger.table.update(update(key, change, condition="NOT #run_at > :run_at", **values))


def save_if_missing(ledger: Ledger, checkpoint: Checkpoint) -> None:
    """Make sure that the consumer has a checkpoint that won't expire.

    Call this before a command opens a task. If the consumer is then removed, its checkpoint is the
    only way to find that task.
    """
    key = Key(CHECKPOINT_PARTITION, checkpoint.key)
    change = "SET #state = if_not_exists(#state, :state) REMOVE #expires_at"
    ledger.table.update(update(key, change, state=_encode(checkpoint)))


def _encode(checkpoint: Checkpoint) -> str:
    return json.dumps(vars(checkpoint) | {"declared": checkpoint.declared._asdict()})


def _decode(item: Item) -> Checkpoint:
    fields = json.loads(text(item, "state"))
    fields["declared"] = ConsumerParameter(**fields["declared"])
    fields["spans"] = [Span(*span) for span in fields["spans"]]
    fields["to_read_again"] = [Window(*window) for window in fields["to_read_again"]]
    if fields["conversion"]:
        fields["conversion"] = Conversion(*fields["conversion"])
    return Checkpoint(**fields)
