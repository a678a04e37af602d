from typing import Annotated

import typer

from ..choices import StackChoice
from . import options as o

app = typer.Typer()
secret = typer.Typer(help="Store or rotate the signing secret.", no_args_is_help=True)
app.add_typer(secret, name="secret")


@secret.command(
    "set",
    epilog=o.examples("secret set", "secret set < secret.txt", "secret set --revoke-previous"),
)
def set_secret(
    revoke_previous: Annotated[
        bool,
        typer.Option(
            "--revoke-previous",
            help="End the old key's overlap, after a leak. Give no value to keep the current key.",
        ),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Store a value that doesn't look like Votinova's.")
    ] = False,
    as_json: o.Json = False,
    stack: o.Stack = None,
    endpoint: o.Endpoint = None,
    profile: o.Profile = None,
    region: o.Region = None,
) -> None:
    """Store Votinova's secret, from a hidden prompt or standard input.

    The key that it replaces keeps working for an hour.
    """
    from .. import secret
    from ..deployed import deployment

    found = deployment.find(StackChoice(stack, endpoint, profile, region))
    secret.run(found, revoke_previous, force, as_json)


@app.command(
    epilog=o.examples("status", "status --probe", "status --test-alarm", "status --json --since 1w")
)
def status(
    probe: Annotated[
        bool,
        typer.Option(
            "--probe",
            help="Send a signed probe, which no subscriber sees, and have AWS test the saved "
            "queries and the rules' patterns. Reads the secret.",
        ),
    ] = False,
    test_alarm: Annotated[
        bool,
        typer.Option(
            "--test-alarm", help="Have CloudWatch send a real notification. It asks first."
        ),
    ] = False,
    wait: Annotated[
        int, typer.Option(min=0, metavar="SECONDS", help="How long each of those may take.")
    ] = 60,
    since: Annotated[
        str, typer.Option(metavar="TIME", help="How far back to look for refused deliveries.")
    ] = "3d",
    yes: o.Yes = False,
    as_json: o.Json = False,
    stack: o.Stack = None,
    endpoint: o.Endpoint = None,
    profile: o.Profile = None,
    region: o.Region = None,
) -> None:
    """Say whether all is well, and what to do if not.

    Exits 0 if all is well, 1 if there is a problem, and 2 if it couldn't check.
    """
    from ..deployed import deployment
    from ..inputs import parse_time
    from ..status import verdict

    start = parse_time("--since", since)
    found = deployment.find(StackChoice(stack, endpoint, profile, region))
    raise typer.Exit(
        verdict.run(found, verdict.StatusOptions(start, probe, test_alarm, wait, yes, as_json))
    )
