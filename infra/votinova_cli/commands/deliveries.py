from typing import Annotated, Literal

import typer

from votinova_receiver.ledger.rows import State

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
        "deliveries list --not-done-by Sessions",
        "deliveries list --since 1w --csv week.csv",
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
    not_done_by: Annotated[
        o.Text,
        typer.Option(metavar="SUBSCRIPTION", help="Only what its consumer hasn't finished."),
    ] = None,
    limit: Annotated[
        int | None,
        typer.Option(
            min=0, help="At most this many; 0 for all. Default: 50, or all as JSON or CSV."
        ),
    ] = None,
    as_json: o.Json = False,
    csv: Annotated[
        o.Text, typer.Option(metavar="FILE", help="Write a file for a spreadsheet; - prints it.")
    ] = None,
    stack: o.Stack = None,
    endpoint: o.Endpoint = None,
    profile: o.Profile = None,
    region: o.Region = None,
) -> None:
    """List deliveries, newest first."""
    from ..deliveries import listing
    from ..deliveries.selection import parse_filters
    from ..deployed import deployment
    from ..errors import UserError

    if as_json and csv is not None:
        raise UserError("Pass --json or --csv, not both.")
    if csv is not None and (not csv or csv.startswith("--")):
        raise UserError("--csv needs the name of a file, or - for standard output.")
    if not_done_by is not None and state not in (None, State.PUBLISHED):
        raise UserError("--not-done-by lists published deliveries, so leave --state out.")
    selection = parse_filters(since, until, events, state, session, secret_version)
    found = deployment.find(StackChoice(stack, endpoint, profile, region))
    listing.run(found, selection, not_done_by, limit, as_json, csv)


@deliveries.command("show", epilog=o.examples("deliveries show test-4f1c2a9b7d03"))
def show_delivery(
    delivery_id: Annotated[str, typer.Argument(metavar="ID")],
    as_json: o.Json = False,
    stack: o.Stack = None,
    endpoint: o.Endpoint = None,
    profile: o.Profile = None,
    region: o.Region = None,
) -> None:
    """Show what happened to one delivery, all the way to its consumers."""
    from ..deliveries import show
    from ..deployed import deployment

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
        from ..deliveries.selection import RowChoice, parse_filters
        from ..deployed import deployment
        from ..republish import held

        selection = parse_filters(since, until, events, None, session, secret_version)
        choice = RowChoice.parse(ids, selection, everything)
        found = deployment.find(StackChoice(stack, endpoint, profile, region))
        run = held.release if verb == "release" else held.discard
        fine = run(found, choice, RunOptions(yes, dry_run, as_json))
        raise typer.Exit(0 if fine else 1)


_add_held_command("release", "Publish held rows.")
_add_held_command("discard", "Give up on held rows, without publishing them.")
