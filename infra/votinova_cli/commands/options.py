"""Options that several commands share."""

from typing import Annotated

from typer import Argument, Option

from votinova_receiver.ledger.rows import State
from votinova_receiver.manifest import DEFAULT_STACK

Text = str | None

Stack = Annotated[
    Text,
    Option(
        envvar="VOTINOVA_STACK",
        metavar="NAME",
        help=f"The stack that holds the receiver; {DEFAULT_STACK} by default.",
    ),
]
Endpoint = Annotated[Text, Option(metavar="NAME", help="Which receiver, if the stack has several.")]
Profile = Annotated[Text, Option(metavar="NAME", help="The AWS profile.")]
Region = Annotated[Text, Option(metavar="NAME", help="The stack's AWS region.")]

Since = Annotated[
    Text, Option(metavar="TIME", help="From an age (15m, 2h, 3d) or an ISO date; UTC by default.")
]
Until = Annotated[Text, Option(metavar="TIME", help="Up to an age or an ISO date.")]
Events = Annotated[
    list[str] | None,
    Option("--event", metavar="TYPE", help="A type, or a family such as 'question.*'. Repeatable."),
]
InState = Annotated[State | None, Option("--state", help="Only rows in this state.")]
Session = Annotated[Text, Option(metavar="ID", help="Only this session.")]
SecretVersion = Annotated[
    Text, Option(metavar="ID", help="Only what this version of the secret verified.")
]
Ids = Annotated[
    list[str] | None, Argument(metavar="[ID]...", help="As `deliveries list` shows them.")
]
All = Annotated[bool, Option("--all", help="Every row, in place of ids or filters.")]

Json = Annotated[bool, Option("--json", help="Print JSON, one object a line.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Don't ask.")]
DryRun = Annotated[bool, Option("--dry-run", help="Show what would be done, and do nothing.")]

ForwardTo = Annotated[Text, Option(metavar="URL", help="POST each EventBridge event to this URL.")]
Headers = Annotated[
    list[str] | None,
    Option("--header", metavar="'NAME: VALUE'", help="Send it with --forward-to. Repeatable."),
]
Handler = Annotated[
    Text,
    Option(
        metavar="WHERE:FUNCTION",
        help="Call this Lambda handler, in a module or a file.py, with each event.",
    ),
]


def examples(*lines: str) -> str:
    # \b stops the help formatter from joining the lines.
    return "\b\nExamples:\n" + "\n".join(f"  votinova-receiver {line}" for line in lines)
