"""The options that several commands share, and how their values are read."""

import re
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Annotated, TypeVar

from typer import Argument, Option

from votinova_receiver.ledger.rows import State
from votinova_receiver.ledger.search import Selection
from votinova_receiver.protocol.contract import SELECTORS, nearest
from votinova_receiver.settings import DAY
from votinova_receiver.times import LAST_DATE, millis

from .deployed.deployment import Deployment
from .errors import UserError
from .terminal import print_note

T = TypeVar("T")
LARGEST = 10**9  # the largest value that an option accepts as a count or as seconds
DEFAULT_LIMIT = 50
_AGO = re.compile(r"([0-9]{1,6}) ?([smhdw])")
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

_LIMIT = (
    "The most rows to show; 0 for no limit. Default: 50. There is no default limit with --json "
    "or --csv, or when you combine --since with --to or --require."
)
_IDS = (
    "Delivery ids, as `deliveries list` shows them. For the ids of a subscription's dead letters, "
    "run `redrive NAME --dry-run`."
)

Text = str | None
Texts = list[str] | None
Since = Annotated[
    Text, Option(metavar="TIME", help="Start at this time: an age (2h, 3d) or an ISO date, in UTC.")
]
Until = Annotated[
    Text, Option(metavar="TIME", help="End at this time: an age or an ISO date, in UTC.")
]
Events = Annotated[
    Texts,
    Option(
        "--event",
        metavar="TYPE",
        help="Only this event type, or a family such as 'question.*'. Repeatable.",
    ),
]
Session = Annotated[Text, Option(metavar="ID", help="Only this session.")]
InState = Annotated[State | None, Option(help="Only rows in this state.")]
Limit = Annotated[
    int | None,
    Option(min=0, max=LARGEST, help=_LIMIT),
]
Json = Annotated[bool, Option("--json", help="Print JSON, one object per line.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Don't ask for confirmation.")]


def examples(*lines: str) -> Callable[[T], T]:
    """Return a decorator that adds these examples to the end of a command's help."""

    def decorate(command: T) -> T:
        vars(command)["examples"] = lines
        return command

    return decorate


@dataclass(frozen=True)
class RunOptions:
    yes: Yes = False
    dry_run: Annotated[bool, Option("--dry-run", help="Only show what would be done.")] = False
    as_json: Json = False


@dataclass(frozen=True)
class Filters:
    since: Since = None
    until: Until = None
    events: Events = None
    session: Session = None
    secret_version: Annotated[
        Text, Option(metavar="ID", help="Only deliveries signed with this version of the secret.")
    ] = None

    def selection(self, state: State | None = None) -> Selection:
        events = tuple(self.events or ())
        # Refuse an empty value, which usually comes from an unset shell variable. If the empty
        # filter were ignored, the command could select every row.
        if "" in (self.session, self.secret_version, *events):
            raise UserError("--event, --session and --secret-version can't be empty.")
        start = 0 if self.since is None else parse_time("--since", self.since)
        end = LAST_DATE if self.until is None else parse_time("--until", self.until)
        if start > end:
            raise UserError("--since is later than --until, so nothing can match.")
        for event in events:
            warn_if_unknown(event, SELECTORS)
        return Selection(start, end, events, state, self.session, self.secret_version)


@dataclass(frozen=True)
class RowChoice(Filters):
    """The user's choice of ledger rows: ids, filters or --all."""

    ids: Annotated[Texts, Argument(metavar="[ID]...", help=_IDS)] = None
    everything: Annotated[bool, Option("--all", help="Select every row.")] = False

    def parse(
        self, state: State | None = None, has_another_filter: bool = False
    ) -> Selection | list[str]:
        """Return the ids without duplicates, or a `Selection` if the user gave filters or --all."""
        selection = self.selection(state)
        is_selected = self.everything or has_another_filter or selection != Selection()
        if self.ids and is_selected:
            raise UserError("Give ids or filters, not both.")
        if not (self.ids or is_selected):
            raise UserError("Say which rows: give ids, a filter such as --since 2h, or --all.")
        return list(dict.fromkeys(self.ids)) if self.ids else selection


def parse_time(option: str, value: str) -> int:
    """Convert an age or an ISO date to epoch milliseconds.

    A date or time without an offset is read as UTC, because all output is in UTC too.
    """
    if ago := _AGO.fullmatch(value.strip()):
        return millis(time.time() - int(ago[1]) * _SECONDS[ago[2]])
    try:
        moment = datetime.fromisoformat(value.strip())
    except ValueError:
        raise UserError(
            f"{option} {value!r} is not a time. Use an age (90s, 15m, 2h, 3d, 1w) or an ISO date "
            "(2026-07-29, 2026-07-29T10:40, 2026-07-29T12:40+02:00)."
        ) from None
    return millis(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())


def warn_if_unknown(event: str, known: Sequence[str]) -> None:
    """Warn about an unknown event type. It isn't an error, because Votinova can add types."""
    if event not in known:
        closest = nearest(event, known)
        print_note(f"{event} is not in Votinova's catalogue; the nearest is {closest}.", "yellow")


def decode(raw: bytes, what: str) -> str:
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{what} is not UTF-8 (byte {error.start}). Save it as UTF-8.") from None


def warn_if_it_outlasts_the_ledger(period: Selection, deployment: Deployment) -> None:
    """Warn if the period reaches further back than the ledger keeps rows."""
    days = deployment.manifest.retention_days
    if period.since and period.since < millis(deployment.now() - days * DAY):
        print_note(
            f"The ledger keeps {days} days of deliveries, so most older ones are missing.", "yellow"
        )
