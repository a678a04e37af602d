from typing import Annotated

from typer import Option, Typer

from ..sending import address
from . import options as o
from .groups import command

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
    port: Annotated[int, Option(min=0, max=65535, help="0 takes a free one.")] = address.PORT,
    secret: Annotated[
        str, Option(envvar="VOTINOVA_SECRET", help="The key that deliveries are signed with.")
    ] = address.SECRET,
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
