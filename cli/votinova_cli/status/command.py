"""`status`: runs the checks and sums them up. To add a check, list it in `CHECKS`."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from functools import partial
from typing import Annotated

from typer import Option

from votinova_receiver.times import iso

from .. import options as o
from .. import terminal
from ..deployed.deployment import StackChoice, find
from ..terminal import count, print_result, styled, text
from . import alarms, consumers, receiver, subscriptions
from .check import Level, Line, Survey, guarded
from .probe import probe as run_probe

# Each gives one `Line` of the report or several. The order matters, since some leave their findings
# in the `Survey` for later ones: Bus lists the subscriptions there, which Consumer then uses.
CHECKS: dict[str, Callable[[Survey], Line | Iterable[Line]]] = {
    "Secret": receiver.secret,
    "Heartbeat": receiver.heartbeat,
    "Ledger": receiver.ledger,
    "Log group": receiver.log_groups,
    "Bus": subscriptions.bus,
    "Consumer": consumers.outcomes,
    "Alarms": alarms.states,
    "Alarm topic": alarms.topic,
    "Gateway": receiver.gateway,
    "Refused": receiver.refusals,
}
_PROBE = "Send a signed probe, which no subscriber sees, and run the saved queries."
_TEST_ALARM = "Have CloudWatch send a real notification. It asks first."
_WAIT = Option(min=0, max=o.LARGEST, metavar="SECONDS", help="How long each of those may take.")


@o.examples("status", "status --probe --test-alarm", "status --json --since 1w")
def status(
    *,
    probe: Annotated[bool, Option("--probe", help=_PROBE)] = False,
    test_alarm: Annotated[bool, Option("--test-alarm", help=_TEST_ALARM)] = False,
    wait: Annotated[int, _WAIT] = 60,
    since: Annotated[str, Option(metavar="TIME", help="How far back to look for refusals.")] = "3d",
    yes: o.Yes = False,
    as_json: o.Json = False,
    stack: StackChoice,
) -> int:
    """Say whether all is well, and what to do if not.

    Exits 0 if all is well, 1 if there is a problem, and 2 if it couldn't check.
    """
    start, deployment = o.parse_time("--since", since), find(stack)
    survey, manifest, checks = Survey(deployment, start, wait), deployment.manifest, dict(CHECKS)
    if not as_json:
        print_result(deployment.title, "bold")
        print_result(manifest.url)
        print_result("")
    elif probe or test_alarm:
        terminal.print_note(deployment.title, "dim")
    if probe:
        checks["Probe"] = run_probe
    if test_alarm:
        terminal.confirm("Everyone on the alarm topic will get a real notification. Go ahead?", yes)
        checks["Test alarm"] = alarms.send_a_test

    found = [it for name, check in checks.items() for it in guarded(name, partial(check, survey))]
    levels = Counter(check.level for check in found)
    exit_code = 1 if levels[Level.PROBLEM] else 2 if levels[Level.SKIPPED] else 0
    if not as_json:
        _print_report(survey, found, levels)
        return exit_code
    report = {
        "well": not exit_code,
        "account": deployment.account,
        "region": deployment.region,
        "stack": deployment.stack,
        "endpoint": manifest.endpoint,
        "url": manifest.url,
        "refusals_since": iso(max(start, 0)),
        "checks": [check._asdict() for check in found],
        "refusals": [each._asdict() | {"at": iso(each.at)} for each in survey.never_arrived],
    }
    terminal.print_json(report)
    return exit_code


def _print_report(survey: Survey, found: list[Line], levels: Counter[Level]) -> None:
    width = max(len(each.name) for each in found)
    for check in found:
        cells = [styled(check.level, 7), text(check.name.ljust(width)), text(check.finding)]
        terminal.print_grid([cells])
        for line in check.fix.splitlines():
            terminal.print_indented(line, width + 11, "cyan")
    print_result("")
    if survey.never_arrived:
        print_result("Refused, and never arrived:", "bold")
        for refusal in survey.never_arrived:
            print_result(f"  {iso(refusal.at)[:19]}Z  {refusal.reason:<15}  {refusal.id}")
        print_result("")
    looked = f"It looked {terminal.duration(time.time() - survey.since / 1000)} back for refusals."
    if problems := levels[Level.PROBLEM]:
        print_result(f"{count(problems, 'problem')}.", "bold red")
    elif unrun := levels[Level.SKIPPED]:
        print_result(f"No problem found, but {count(unrun, 'check')} couldn't run.", "bold yellow")
    elif caveats := [each.caveat for each in found if each.caveat]:
        print_result(" ".join(["No problem found.", *caveats, looked]), "bold yellow")
    else:
        print_result(text("All is well.", "bold green") + text(f" {looked}"))
