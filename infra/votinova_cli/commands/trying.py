"""The commands for trying things out: `demo`, `dev`, `send` and `simulate`."""

from typing import Annotated

from typer import Argument, Option, Typer

from ..choices import SendChoice
from ..sending import http
from . import options as o
from .groups import Group, command

app = Typer()


@command(app, "demo", "demo")
def demo() -> bool:
    """Play a live session locally, faults included.

    Needs no AWS account. Exits 1 if the closing tally is wrong.
    """
    from ..local.demo import run

    return run()


@command(
    app,
    "dev",
    "dev --handler src/reports.py:handler --event report.ready",
    "dev --forward-to http://127.0.0.1:3000/events",
    "dev --json | jq .detail.data",
)
def dev(
    *,
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = http.PORT,
    secret: Annotated[
        str, Option(envvar="VOTINOVA_SECRET", help="The key that deliveries are signed with.")
    ] = http.SECRET,
    events: o.Events = None,
    as_json: o.Json = False,
    outlets: o.Outlets,
) -> None:
    """Serve the real handlers on this machine.

    AWS is emulated in memory, for your --handler too, and forgotten on exit. Saving a file
    starts the handler afresh, and runs again the events that it failed on.
    """
    from ..local.dev import DevOptions, run

    run(DevOptions(port, secret, events or [], as_json, outlets))


def _to(
    *,
    url: Annotated[o.Text, Option("--url", metavar="URL", help="Where to send.")] = None,
    secret: Annotated[
        o.Text, Option(envvar="VOTINOVA_SECRET", metavar="KEY", help="The key to sign with.")
    ] = None,
    yes: o.Yes = False,
    stack: o.Stack,
) -> SendChoice:
    return SendChoice(url, secret, yes, stack)


To = Annotated[SendChoice, Group(_to)]


@command(
    app,
    "send",
    "send session.started",
    """send session.ended --data '{"session_id": "abc"}' --id d1""",
    "send report.ready --data @body.json --stack MyStack",
)
def send(
    *,
    event: Annotated[str, Argument(metavar="EVENT", help="Such as session.started.")],
    data: Annotated[o.Text, Option(metavar="JSON|@FILE", help="The body's other fields.")] = None,
    delivery_id: Annotated[
        o.Text, Option("--id", metavar="ID", help="The delivery id; a new one by default.")
    ] = None,
    as_json: o.Json = False,
    to: To,
) -> bool:
    """Sign and send one made-up delivery.

    It goes to --url, or to the stack that an option names. With neither, it goes to `dev` if that
    runs on its default port, and else to the default stack. It asks before it leaves this machine.
    Exits 1 unless the answer is 200.
    """
    from ..sending.send import send

    return send(event, data, delivery_id, to, as_json)


@command(app, "simulate", "simulate --chaos --sessions 5 --seed 7", "simulate --stack MyStack")
def simulate(
    *,
    sessions: Annotated[int, Option(min=1, max=10_000, help="How many, side by side.")] = 1,
    questions: Annotated[int, Option(min=0, max=200, help="In each session.")] = 3,
    chaos: Annotated[
        bool, Option("--chaos", help="Add the repeats, late retries and disorder of real life.")
    ] = False,
    seed: Annotated[int | None, Option(help="Play the same ids in the same order again.")] = None,
    session: Annotated[o.Text, Option(metavar="ID", help="Its id; a new one by default.")] = None,
    as_json: o.Json = False,
    to: To,
) -> bool:
    """Play whole made-up sessions, from import to report.

    It finds its destination as `send` does, and asks before it leaves this machine. Ids other
    than session_id are illustrative. Exits 1 if a delivery didn't get its 200.
    """
    from ..sending.send import SimulateOptions, simulate

    return simulate(to, SimulateOptions(sessions, questions, chaos, seed, session, as_json))
