from typing import Annotated, Literal

import typer

from ..choices import RunOptions, StackChoice
from . import options as o

app = typer.Typer()
deliveries = typer.Typer(
    help="Search the ledger, and release or discard held rows.", no_args_is_help=True
)
app.add_typer(deliveries, name="deliveries")


@deliveries.command(
    "list",
    epilog=o.examples(
        "deliveries list --since 2h --event 'question.*'",
        "deliveries list --state held",
        "deliveries list --session 68b2e3d4c5f607182930a5bc --json",
    ),
)
def list_deliveries(
    since: o.Since = None,
    until: o.Until = None,
    events: o.Events = None,
    state: o.InState = None,
    session: o.Session = None,
    secret_version: o.SecretVersion = None,
    limit: Annotated[
        int | None,
        typer.Option(min=0, help="At most this many; 0 for all. Default: 50, or all with --json."),
    ] = None,
    as_json: o.Json = False,
    stack: o.Stack = None,
    endpoint: o.Endpoint = None,
    profile: o.Profile = None,
    region: o.Region = None,
) -> None:
    """List deliveries, newest first."""
    from ..operate import deployment, listing
    from ..operate.selection import parse_filters

    selection = parse_filters(since, until, events, state, session, secret_version)
    found = deployment.find(StackChoice(stack, endpoint, profile, region))
    listing.list_rows(found, selection, (0 if as_json else 50) if limit is None else limit, as_json)


@deliveries.command("show", epilog=o.examples("deliveries show test-4f1c2a9b7d03"))
def show_delivery(
    delivery_id: Annotated[str, typer.Argument(metavar="ID")],
    as_json: o.Json = False,
    stack: o.Stack = None,
    endpoint: o.Endpoint = None,
    profile: o.Profile = None,
    region: o.Region = None,
) -> None:
    """Show what happened to one delivery, and its body."""
    from ..operate import deployment, show

    show.run(deployment.find(StackChoice(stack, endpoint, profile, region)), delivery_id, as_json)


def _add_held_command(verb: Literal["release", "discard"], help: str) -> None:
    usage = (f"deliveries {verb} {rest}" for rest in ("ID", "--since 2h --dry-run", "--all --yes"))

    @deliveries.command(verb, help=help, epilog=o.examples(*usage))
    def command(
        ids: o.Ids = None,
        everything: o.All = False,
        since: o.Since = None,
        until: o.Until = None,
        events: o.Events = None,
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
        from ..operate import deployment, held
        from ..operate.selection import RowChoice, parse_filters

        selection = parse_filters(since, until, events, None, session, secret_version)
        choice = RowChoice.parse(ids, selection, everything)
        found = deployment.find(StackChoice(stack, endpoint, profile, region))
        run = held.release if verb == "release" else held.discard
        fine = run(found, choice, RunOptions(yes, dry_run, as_json))
        raise typer.Exit(0 if fine else 1)


_add_held_command("release", "Publish held rows.")
_add_held_command("discard", "Give up on held rows, without publishing them.")
