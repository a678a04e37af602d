from typing import Annotated

from typer import Argument, Option, Typer

from . import options as o
from .groups import command

app = Typer()
deliveries = Typer(
    help="Search the ledger, and release or discard held rows.", no_args_is_help=True
)
app.add_typer(deliveries, name="deliveries")


@command(
    deliveries,
    "list",
    "deliveries list --since 2h --event 'question.*'",
    "deliveries list --state held",
    "deliveries list --not-done-by Sessions",
    "deliveries list --since 1w --csv week.csv",
    "deliveries list --session 68b2e3d4c5f607182930a5bc --json",
)
def list_deliveries(
    *,
    selection: o.Filters,
    not_done_by: Annotated[
        list[str] | None,
        Option(metavar="SUBSCRIPTION", help="Only what its consumer hasn't finished. Repeatable."),
    ] = None,
    limit: o.Limit = None,
    as_json: o.Json = False,
    csv: Annotated[
        o.Text, Option(metavar="FILE", help="Write a file for a spreadsheet; - prints it.")
    ] = None,
    stack: o.Stack,
) -> None:
    """List deliveries, newest first."""
    from ..deliveries import listing

    listing.run(stack, selection, not_done_by or [], limit, as_json, csv)


@command(deliveries, "show", "deliveries show test-4f1c2a9b7d03")
def show(
    *, delivery_id: Annotated[str, Argument(metavar="ID")], as_json: o.Json = False, stack: o.Stack
) -> None:
    """Show what happened to one delivery, all the way to its consumers."""
    from ..deliveries import show

    show.run(stack, delivery_id, as_json)


@command(deliveries, "release", "deliveries release ID", "deliveries release --since 2h --dry-run")
def release(rows: o.HeldRows, options: o.Run, stack: o.Stack) -> bool:
    """Publish held rows."""
    from ..republish import held

    return held.release(stack, rows, options)


@command(deliveries, "discard", "deliveries discard ID", "deliveries discard --all --yes")
def discard(rows: o.HeldRows, options: o.Run, stack: o.Stack) -> bool:
    """Give up on held rows, without publishing them."""
    from ..republish import held

    return held.discard(stack, rows, options)


@command(
    app,
    "tail",
    "tail --event 'session.*'",
    "tail --since 15m --handler consumer:handler",
    "tail --forward-to http://127.0.0.1:3000/events",
)
def tail(
    *,
    since: o.Since = None,
    events: o.Events = None,
    session: o.Session = None,
    outlets: o.Outlets,
    yes: o.Yes = False,
    as_json: o.Json = False,
    stack: o.Stack,
) -> None:
    """Follow deliveries live.

    It only reads the ledger. A --handler runs with your real AWS credentials. With --since,
    it asks before it hands on past deliveries.
    """
    from ..deliveries import selection, tail

    tail.run(
        stack, selection.parse_filters(since, None, events, None, session), outlets, yes, as_json
    )
