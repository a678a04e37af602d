"""A checkpoint is what the audit remembers of one consumer between runs. The ledger stores it."""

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
    """A period that the audit has read from the ledger's index, and how many rows it found."""

    first: int
    last: int
    rows: int


class Conversion(NamedTuple):
    """How far `legacy.py` has got with what an earlier release stored."""

    source: str  # a digest of that
    read_until: int
    last: int  # the rows up to this time have to be converted


@dataclass
class Checkpoint:
    declared: ConsumerParameter  # a copy, since a removal deletes the consumer's SSM parameter
    spans: list[Span]  # the patterns that its rule has had
    read_until: int  # each row up to this time has a task, or needs none
    to_read_again: list[Window] = field(default_factory=list)  # because the index can lag
    # The keys of the checkpoints that it has inherited, each with the time when it left that key.
    former: dict[str, int] = field(default_factory=dict)
    # A long list of tasks is gone through once an hour, which can take several runs.
    next_round_at: int = 0
    round_after_id: str = ""
    has_receipts: bool = False  # the audit has seen a receipt in its table
    failed_at: int = 0  # when its audit failed, if the last one did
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
    """If two runs overlap, the later run's checkpoint stays.

    Tasks are found through their checkpoint. So it gets a TTL only once its consumer is gone and it
    has no tasks left.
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
    """For a command that opens tasks, since the consumer may be removed before any audit runs."""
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
