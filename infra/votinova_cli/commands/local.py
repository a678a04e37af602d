from typing import Annotated

import typer

from ..sending import address
from . import options as o

app = typer.Typer()


@app.command(epilog=o.examples("demo"))
def demo() -> None:
    """Play a live session locally, faults included.

    Needs no AWS account. Exits 1 if the closing tally is wrong.
    """
    from ..local.demo import run

    raise typer.Exit(0 if run() else 1)


@app.command(
    epilog=o.examples(
        "dev",
        "dev --handler src/reports.py:handler --event report.ready",
        "dev --forward-to http://127.0.0.1:3000/events",
        "dev --json | jq .detail.data",
    )
)
def dev(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = address.PORT,
    secret: Annotated[
        str, typer.Option(envvar="VOTINOVA_SECRET", help="The key that deliveries are signed with.")
    ] = address.SECRET,
    events: o.Events = None,
    as_json: o.Json = False,
    forward_to: o.ForwardTo = None,
    headers: o.Headers = None,
    handler: o.Handler = None,
) -> None:
    """Serve the real handlers on this machine.

    AWS is emulated in memory, for your --handler too, and forgotten on exit. Saving a file in the
    handler's folder reloads it, and runs again the events that it failed on.
    """
    from ..local.dev import DevOptions, run

    run(DevOptions(port, secret, events or [], as_json, forward_to, headers, handler))
