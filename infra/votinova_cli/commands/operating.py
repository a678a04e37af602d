"""The commands that look at a deployed receiver, or change what it holds."""

from typing import Annotated

from typer import Argument, Option, Typer

from . import options as o
from .groups import command

app = Typer()
secret = Typer(help="Store or rotate the signing secret.", no_args_is_help=True)
sessions = Typer(help="See whole sessions, and what is outstanding.", no_args_is_help=True)
deliveries = Typer(
    help="Search the ledger, and release or discard held rows.", no_args_is_help=True
)


app.add_typer(secret, name="secret")


@command(secret, "set", "secret set", "secret set < secret.txt", "secret set --revoke-previous")
def set_secret(
    *,
    revoke_previous: Annotated[
        bool,
        Option(
            "--revoke-previous",
            help="End the old key's overlap, after a leak. Give no value to keep the current key.",
        ),
    ] = False,
    force: Annotated[
        bool, Option("--force", help="Store a value that doesn't look like Votinova's.")
    ] = False,
    as_json: o.Json = False,
    stack: o.Stack,
) -> None:
    """Store Votinova's secret, from a hidden prompt or standard input.

    The key that it replaces keeps working for an hour.
    """
    from .. import secret

    secret.run(stack, revoke_previous, force, as_json)


@command(app, "status", "status", "status --probe --test-alarm", "status --json --since 1w")
def status(
    *,
    probe: Annotated[
        bool,
        Option(
            "--probe",
            help="Send a signed probe, which no subscriber sees, and have AWS run the saved "
            "queries. Reads the secret.",
        ),
    ] = False,
    test_alarm: Annotated[
        bool,
        Option("--test-alarm", help="Have CloudWatch send a real notification. It asks first."),
    ] = False,
    wait: Annotated[
        int,
        Option(min=0, max=o.LARGEST, metavar="SECONDS", help="How long each of those may take."),
    ] = 60,
    since: Annotated[
        str, Option(metavar="TIME", help="How far back to look for refusals and consumers' gaps.")
    ] = "3d",
    yes: o.Yes = False,
    as_json: o.Json = False,
    stack: o.Stack,
) -> int:
    """Say whether all is well, and what to do if not.

    Exits 0 if all is well, 1 if there is a problem, and 2 if it couldn't check.
    """
    from ..options import parse_time
    from ..status.command import StatusOptions, run

    return run(
        stack, StatusOptions(parse_time("--since", since), probe, test_alarm, wait, yes, as_json)
    )


app.add_typer(sessions, name="sessions")


@command(sessions, "list", "sessions list", "sessions list --since 1w --json")
def list_sessions(
    *,
    since: o.Since = None,
    until: o.Until = None,
    limit: o.Limit = None,
    as_json: o.Json = False,
    stack: o.Stack,
) -> None:
    """List the sessions that had a delivery in a period, newest first."""
    from ..options import parse_filters
    from ..sessions import commands

    commands.list_sessions(stack, parse_filters(since, until), limit, as_json)


@command(sessions, "show", "sessions show 68b2e3d4c5f607182930a5bc", "sessions show s1 --wait 120")
def show_session(
    *,
    session_id: Annotated[str, Argument(metavar="ID")],
    wait: Annotated[
        int | None,
        Option(
            min=0,
            max=o.LARGEST,
            metavar="SECONDS",
            help="Wait until it has ended and nothing is outstanding.",
        ),
    ] = None,
    require: Annotated[
        list[str] | None,
        Option(metavar="SUBSCRIPTION", help="Fail if this one isn't tracked. Repeatable."),
    ] = None,
    as_json: o.Json = False,
    stack: o.Stack,
) -> bool:
    """Show a session's deliveries against the subscriptions.

    Exits 1 if something is outstanding, the session is unknown, or --wait runs out.
    """
    from ..sessions import commands

    return commands.show(stack, session_id, wait, require or [], as_json)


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
def show_delivery(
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
    from .. import options
    from ..deliveries import tail

    tail.run(
        stack, options.parse_filters(since, None, events, None, session), outlets, yes, as_json
    )


@command(
    app,
    "replay",
    "replay --since 2h --dry-run",
    "replay --all --to Sessions --skip-done",
    "replay test-4f1c2a9b7d03",
    "replay --since 1d --to Sessions --redo",
)
def replay(
    *,
    to: Annotated[
        o.Text, Option(metavar="SUBSCRIPTION", help="Send only to this subscription.")
    ] = None,
    skip_done: Annotated[
        bool, Option("--skip-done", help="With --to: let it drop what it has already done.")
    ] = False,
    redo: Annotated[
        bool, Option("--redo", help="With --to: have it act again on what it has done.")
    ] = False,
    replay_id: Annotated[
        o.Text, Option(metavar="ID", help="Go on with a redo that was cut short.")
    ] = None,
    rows: o.Rows,
    options: o.Run,
    stack: o.Stack,
) -> bool:
    """Publish deliveries again, oldest first.

    With --to and --skip-done, one subscription gets them, and its consumer does only what it
    hasn't done: that fills a gap or a new consumer. With --to and --redo, it does the work again.
    Without --to, every rule gets them, and consumers drop what they have done.
    """
    from ..republish import replay

    return replay.run(stack, rows, replay.Aim(to, skip_done, redo, replay_id), options)


@command(app, "redrive", "redrive Sessions --dry-run", "redrive Sessions --yes")
def redrive(
    subscription: Annotated[str, Argument(metavar="SUBSCRIPTION")], options: o.Run, stack: o.Stack
) -> bool:
    """Send a subscription's dead letters to it again.

    A letter leaves the queue only once the bus has taken it.
    """
    from ..republish import redrive

    return redrive.run(stack, subscription, options)
