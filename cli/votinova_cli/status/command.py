"""The `status` command runs the checks and prints a report. To add a check, list it in `CHECKS`."""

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

# The checks run in this order. Later checks use facts that earlier checks store in the `Survey`.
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
_PROBE = (
    "Send the receiver a signed test request, which no subscriber sees. Also run the saved Logs "
    "Insights queries."
)
_TEST_ALARM = "Fire a test alarm, which sends a real notification. You are asked to confirm first."
_WAIT = Option(
    min=0,
    max=o.LARGEST,
    metavar="SECONDS",
    help="How long --probe and --test-alarm wait for each result.",
)
_SINCE = Option(metavar="TIME", help="How far back to look for refused requests.")


@o.examples("status", "status --probe --test-alarm", "status --json --since 1w")
def status(
    *,
    probe: Annotated[bool, Option("--probe", help=_PROBE)] = False,
    test_alarm: Annotated[bool, Option("--test-alarm", help=_TEST_ALARM)] = False,
    wait: Annotated[int, _WAIT] = 60,
    since: Annotated[str, _SINCE] = "3d",
    yes: o.Yes = False,
    as_json: o.Json = False,
    stack: StackChoice,
) -> int:
    """Check the receiver and its subscriptions, and say how to fix any problem.

    Exits 0 if all is well, 1 if there is a problem, and 2 if a check couldn't run.
    """
    start = o.parse_time("--since", since)
    deployment = find(stack)
    survey = Survey(deployment, start, wait)
    checks = dict(CHECKS)
    if not as_json:
        print_result(deployment.title, "bold")
        print_result(deployment.manifest.url)
        print_result("")
    elif probe or test_alarm:
        terminal.print_note(deployment.title, "dim")
    if probe:
        checks["Probe"] = run_probe
    if test_alarm:
        terminal.confirm("Everyone on the alarm topic will get a real notification. Go ahead?", yes)
        checks["Test alarm"] = alarms.send_a_test

    lines: list[Line] = []
    for name, check in checks.items():
        lines += guarded(name, partial(check, survey))
    levels = Counter(line.level for line in lines)
    exit_code = _exit_code(levels)
    if as_json:
        _print_json(survey, lines, is_well=exit_code == 0)
    else:
        _print_report(survey, lines)
        _print_conclusion(survey, lines, levels)
    return exit_code


def _exit_code(levels: Counter[Level]) -> int:
    if levels[Level.PROBLEM]:
        return 1
    if levels[Level.SKIPPED]:
        return 2
    return 0


def _print_json(survey: Survey, lines: list[Line], is_well: bool) -> None:
    deployment = survey.deployment
    refusals = [refusal._asdict() | {"at": iso(refusal.at)} for refusal in survey.never_arrived]
    report = {
        "well": is_well,
        "account": deployment.account,
        "region": deployment.region,
        "stack": deployment.stack,
        "endpoint": deployment.manifest.endpoint,
        "url": deployment.manifest.url,
        "refusals_since": iso(max(survey.since, 0)),
        "checks": [line._asdict() for line in lines],
        "refusals": refusals,
    }
    terminal.print_json(report)


def _print_report(survey: Survey, lines: list[Line]) -> None:
    width = max(len(line.name) for line in lines)
    for line in lines:
        cells = [styled(line.level, 7), text(line.name.ljust(width)), text(line.finding)]
        terminal.print_grid([cells])
        for advice in line.fix.splitlines():
            terminal.print_indented(advice, width + 11, "cyan")
    print_result("")
    if survey.never_arrived:
        print_result("Refused, and never arrived:", "bold")
        for refusal in survey.never_arrived:
            print_result(f"  {iso(refusal.at)[:19]}Z  {refusal.reason:<15}  {refusal.id}")
        print_result("")


def _print_conclusion(survey: Survey, lines: list[Line], levels: Counter[Level]) -> None:
    period = terminal.duration(time.time() - survey.since / 1000)
    looked = f"Checked the last {period} for refusals."
    if problems := levels[Level.PROBLEM]:
        print_result(f"{count(problems, 'problem')}.", "bold red")
    elif unrun := levels[Level.SKIPPED]:
        print_result(f"No problem found, but {count(unrun, 'check')} couldn't run.", "bold yellow")
    elif caveats := [line.caveat for line in lines if line.caveat]:
        print_result(" ".join(["No problem found.", *caveats, looked]), "bold yellow")
    else:
        print_result(text("All is well.", "bold green") + text(f" {looked}"))
