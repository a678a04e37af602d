"""Options that several commands share."""

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from votinova_manifest import DEFAULT_STACK
from votinova_receiver.ledger.rows import State

from ..choices import OutletChoice, RunOptions, StackChoice
from .groups import Function, Group

if TYPE_CHECKING:
    from votinova_receiver.ledger.search import Selection

    from ..options import RowChoice

Text = str | None
LARGEST = 10**9  # of a count or of seconds

Since = Annotated[
    Text, Option(metavar="TIME", help="From an age (15m, 2h, 3d) or an ISO date; UTC by default.")
]
Until = Annotated[Text, Option(metavar="TIME", help="Up to an age or an ISO date.")]
Events = Annotated[
    list[str] | None,
    Option("--event", metavar="TYPE", help="A type, or a family such as 'question.*'. Repeatable."),
]
Session = Annotated[Text, Option(metavar="ID", help="Only this session.")]
Limit = Annotated[
    int | None,
    Option(min=0, max=LARGEST, help="At most this many; 0 for all. Default: 50, or all as data."),
]
Json = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Don't ask.")]


def _stack(
    stack: Annotated[
        Text,
        Option(
            envvar="VOTINOVA_STACK",
            metavar="NAME",
            help=f"The stack that holds the receiver; {DEFAULT_STACK} by default.",
        ),
    ] = None,
    endpoint: Annotated[
        Text, Option(metavar="NAME", help="Which receiver, if the stack has several.")
    ] = None,
    profile: Annotated[Text, Option(metavar="NAME", help="The AWS profile.")] = None,
    region: Annotated[Text, Option(metavar="NAME", help="The stack's AWS region.")] = None,
) -> StackChoice:
    return StackChoice(stack, endpoint, profile, region)


def _run(
    yes: Yes = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what would be done, and do nothing.")
    ] = False,
    as_json: Json = False,
) -> RunOptions:
    return RunOptions(yes, dry_run, as_json)


def _outlets(
    forward_to: Annotated[
        Text, Option(metavar="URL", help="POST each EventBridge event to this URL.")
    ] = None,
    headers: Annotated[
        list[str] | None,
        Option("--header", metavar="'NAME: VALUE'", help="Send it with --forward-to. Repeatable."),
    ] = None,
    handler: Annotated[
        Text,
        Option(
            metavar="WHERE:FUNCTION",
            help="Call this Lambda handler, in a module or a file.py, with each event.",
        ),
    ] = None,
) -> OutletChoice:
    return OutletChoice(forward_to, headers or [], handler)


def _filters(
    since: Since = None,
    until: Until = None,
    events: Events = None,
    session: Session = None,
    secret_version: Annotated[
        Text, Option(metavar="ID", help="Only what this version of the secret verified.")
    ] = None,
) -> "Selection":
    from ..options import parse_filters

    return parse_filters(since, until, events, None, session, secret_version)


def _filters_with_state(
    selection: Annotated["Selection", Group(_filters)],
    state: Annotated[State | None, Option(help="Only rows in this state.")] = None,
) -> "Selection":
    return replace(selection, state=state)


def _rows(filters: Function) -> Group:
    def rows(
        selection: Annotated["Selection", Group(filters)],
        ids: Annotated[
            list[str] | None, Argument(metavar="[ID]...", help="As `deliveries list` shows them.")
        ] = None,
        everything: Annotated[
            bool, Option("--all", help="Every row, in place of ids or filters.")
        ] = False,
    ) -> "RowChoice":
        from ..options import RowChoice

        return RowChoice.parse(ids, selection, everything)

    return Group(rows)


Filters = Annotated["Selection", Group(_filters_with_state)]
Stack = Annotated[StackChoice, Group(_stack)]
Run = Annotated[RunOptions, Group(_run)]
Outlets = Annotated[OutletChoice, Group(_outlets)]
Rows = Annotated["RowChoice", _rows(_filters_with_state)]
HeldRows = Annotated["RowChoice", _rows(_filters)]
