from typing import Annotated

import typer

from ..choices import RunOptions, StackChoice
from . import options as o

app = typer.Typer()


@app.command(
    epilog=o.examples(
        "replay --since 2h --dry-run",
        "replay --all --to Sessions --skip-done",
        "replay test-4f1c2a9b7d03",
        "replay --session 68b2e3d4c5f607182930a5bc --to Sessions",
    )
)
def replay(
    ids: o.Ids = None,
    to: Annotated[
        o.Text, typer.Option(metavar="SUBSCRIPTION", help="Send only to this subscription.")
    ] = None,
    skip_done: Annotated[
        bool, typer.Option("--skip-done", help="With --to: let it drop what it has already done.")
    ] = False,
    replay_id: Annotated[
        o.Text, typer.Option(metavar="ID", help="Continue an interrupted --to replay.")
    ] = None,
    everything: o.All = False,
    since: o.Since = None,
    until: o.Until = None,
    events: o.Events = None,
    state: o.InState = None,
    session: o.Session = None,
    secret_version: o.SecretVersion = None,
    yes: o.Yes = False,
    dry_run: o.DryRun = False,
    as_json: o.Json = False,
    stack: o.Stack = None,
    endpoint: o.Endpoint = None,
    profile: o.Profile = None,
    region: o.Region = None,
) -> None:
    """Publish deliveries again, oldest first.

    With --to and --skip-done, one subscription gets them, and its consumer does only what it
    hasn't done: that fills a gap or a new consumer. With --to alone, it does all the work again.
    Without --to, every rule gets them, and consumers drop what they have done.
    """
    from ..deliveries.selection import RowChoice, parse_filters
    from ..deployed import deployment
    from ..republish import replay

    selection = parse_filters(since, until, events, state, session, secret_version)
    choice = RowChoice.parse(ids, selection, everything)
    found = deployment.find(StackChoice(stack, endpoint, profile, region))
    fine = replay.run(found, choice, to, replay_id, skip_done, RunOptions(yes, dry_run, as_json))
    raise typer.Exit(0 if fine else 1)


@app.command(epilog=o.examples("redrive Sessions --dry-run", "redrive Sessions --yes"))
def redrive(
    subscription: Annotated[str, typer.Argument(metavar="SUBSCRIPTION")],
    yes: o.Yes = False,
    dry_run: o.DryRun = False,
    as_json: o.Json = False,
    stack: o.Stack = None,
    endpoint: o.Endpoint = None,
    profile: o.Profile = None,
    region: o.Region = None,
) -> None:
    """Send a subscription's dead letters to it again.

    A letter leaves the queue only once the bus has taken it.
    """
    from ..deployed import deployment
    from ..republish import redrive

    found = deployment.find(StackChoice(stack, endpoint, profile, region))
    fine = redrive.run(found, subscription, RunOptions(yes, dry_run, as_json))
    raise typer.Exit(0 if fine else 1)
