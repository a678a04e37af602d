from typing import Annotated

import typer

from ..choices import StackChoice
from . import options as o

app = typer.Typer()

Url = Annotated[o.Text, typer.Option("--url", metavar="URL", help="Where to send.")]
Secret = Annotated[
    o.Text, typer.Option(envvar="VOTINOVA_SECRET", metavar="KEY", help="The key to sign with.")
]


@app.command(
    epilog=o.examples(
        "send session.started",
        """send session.ended --data '{"session_id": "abc"}' --id d1""",
        "send report.ready --data @body.json --stack MyStack",
    )
)
def send(
    event: Annotated[str, typer.Argument(metavar="EVENT", help="Such as session.started.")],
    url: Url = None,
    secret: Secret = None,
    data: Annotated[
        o.Text, typer.Option(metavar="JSON|@FILE", help="The body's other fields.")
    ] = None,
    delivery_id: Annotated[
        o.Text, typer.Option("--id", metavar="ID", help="The delivery id; a new one by default.")
    ] = None,
    yes: o.Yes = False,
    as_json: o.Json = False,
    stack: o.Stack = None,
    endpoint: o.Endpoint = None,
    profile: o.Profile = None,
    region: o.Region = None,
) -> None:
    """Sign and send one made-up delivery.

    It goes to --url, or to the stack that an option names. With neither, it goes to `dev` if that
    runs on its default port, and else to the default stack. It asks before it leaves this machine.
    Exits 1 unless the answer is 200.
    """
    from ..sending.send import run

    choice = StackChoice(stack, endpoint, profile, region)
    raise typer.Exit(0 if run(event, url, secret, data, delivery_id, choice, yes, as_json) else 1)


@app.command(
    epilog=o.examples(
        "simulate", "simulate --chaos --sessions 5 --seed 7", "simulate --stack MyStack"
    )
)
def simulate(
    sessions: Annotated[int, typer.Option(min=1, max=10_000, help="How many, side by side.")] = 1,
    questions: Annotated[int, typer.Option(min=0, max=200, help="In each session.")] = 3,
    chaos: Annotated[
        bool,
        typer.Option("--chaos", help="Add the repeats, late retries and disorder of real life."),
    ] = False,
    seed: Annotated[
        int | None, typer.Option(help="Play the same ids in the same order again.")
    ] = None,
    url: Url = None,
    secret: Secret = None,
    yes: o.Yes = False,
    as_json: o.Json = False,
    stack: o.Stack = None,
    endpoint: o.Endpoint = None,
    profile: o.Profile = None,
    region: o.Region = None,
) -> None:
    """Play whole made-up sessions, from import to report.

    It finds its destination as `send` does, and asks before it leaves this machine. Ids other
    than session_id are illustrative. Exits 1 if a delivery didn't get its 200.
    """
    from ..sending.simulate import SimulateOptions, run

    options = SimulateOptions(sessions, questions, chaos, seed, yes, as_json)
    raise typer.Exit(
        0 if run(url, secret, StackChoice(stack, endpoint, profile, region), options) else 1
    )
