import typer

from ..choices import StackChoice
from . import options as o

app = typer.Typer()


@app.command(
    epilog=o.examples(
        "tail",
        "tail --since 15m --handler consumer:handler",
        "tail --event 'session.*'",
        "tail --forward-to http://127.0.0.1:3000/events",
    )
)
def tail(
    since: o.Since = None,
    events: o.Events = None,
    session: o.Session = None,
    forward_to: o.ForwardTo = None,
    headers: o.Headers = None,
    handler: o.Handler = None,
    as_json: o.Json = False,
    stack: o.Stack = None,
    endpoint: o.Endpoint = None,
    profile: o.Profile = None,
    region: o.Region = None,
) -> None:
    """Follow deliveries live.

    It only reads the ledger. A --handler runs with your real AWS credentials.
    """
    from ..deliveries import tail
    from ..deliveries.selection import parse_filters
    from ..deployed import deployment

    selection = parse_filters(since, None, events, None, session, None)
    found = deployment.find(StackChoice(stack, endpoint, profile, region))
    tail.run(found, selection, forward_to, headers, handler, as_json)
