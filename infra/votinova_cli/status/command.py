"""`status`: runs the checks and gives a verdict."""

from collections import Counter
from functools import partial
from typing import NamedTuple

from votinova_receiver.times import iso

from ..choices import StackChoice
from ..deployed.deployment import Deployment, find
from ..terminal import (
    STYLES,
    confirm,
    count,
    print_grid,
    print_indented,
    print_json,
    print_note,
    print_result,
    text,
)
from . import alarms, receiver, subscriptions
from .check import Check, Level, guarded
from .probe import probe
from .receiver import RefusedId, clears_its_alarm, heartbeat, never_arrived


class StatusOptions(NamedTuple):
    since: int
    probe: bool
    test_alarm: bool
    wait: int
    yes: bool
    as_json: bool


def run(stack: StackChoice, options: StatusOptions) -> int:
    """Return the exit code."""
    deployment = find(stack)
    manifest = deployment.manifest
    if not options.as_json:
        print_result(deployment.title, "bold")
        print_result(manifest.url)
        print_result("")
    elif options.probe or options.test_alarm:
        print_note(deployment.title, "dim")
    if options.test_alarm:
        confirm("Everyone on the alarm topic will get a real notification. Go ahead?", options.yes)

    found, missing = _run_checks(deployment, options)
    levels = Counter(check.level for check in found)
    problems, skipped = levels[Level.PROBLEM], levels[Level.SKIPPED]
    exit_code = 1 if problems else 2 if skipped else 0

    if options.as_json:
        print_json(
            {
                "well": not exit_code,
                "account": deployment.account,
                "region": deployment.region,
                "stack": deployment.stack,
                "endpoint": manifest.endpoint,
                "url": manifest.url,
                "checks": [check._asdict() for check in found],
                "never_arrived": [each.id for each in missing],
                "refusals": [each._asdict() | {"at": iso(each.at)} for each in missing],
            }
        )
        return exit_code

    _print_checks(found)
    print_result("")
    if missing:
        print_result("Refused, and never arrived:", "bold")
        for each in missing:
            print_result(f"  {iso(each.at)[:19]}Z  {each.reason:<15}  {each.id}")
        print_result("")
    if problems:
        print_result(f"{count(problems, 'problem')}.", "bold red")
    elif skipped:
        print_result(
            f"No problem found, but {count(skipped, 'check')} couldn't run.", "bold yellow"
        )
    elif caveats := [each.caveat for each in found if each.caveat]:
        print_result(f"No problem found, but {', and '.join(caveats)}.", "bold yellow")
    else:
        print_result("All is well.", "bold green")
    return exit_code


def _run_checks(
    deployment: Deployment, options: StatusOptions
) -> tuple[list[Check], list[RefusedId]]:
    missing: list[RefusedId] = []

    def refused() -> Check:
        check, missing[:] = never_arrived(deployment, options.since)
        return check

    [beat] = guarded("Heartbeat", partial(heartbeat, deployment))
    found = [
        *guarded("Secret", partial(receiver.secret, deployment)),
        beat,
        *guarded("Ledger", partial(receiver.ledger, deployment)),
        *guarded("Log group", partial(receiver.log_groups, deployment)),
        *subscriptions.check(deployment, clears_its_alarm(beat), options.since),
        *guarded("Refused", refused),
    ]
    if options.probe:
        found += probe(deployment, options.wait)
    if options.test_alarm:
        found += guarded(alarms.TEST_NAME, partial(alarms.ring, deployment, options.wait))
    return found, missing


def _print_checks(found: list[Check]) -> None:
    width = max(len(each.name) for each in found)
    for check in found:
        level, name = text(f"{check.level:<7}", STYLES[check.level]), text(f"{check.name:<{width}}")
        print_grid([[level, name, text(check.finding)]])
        for line in check.fix.splitlines():
            print_indented(line, width + 11, "cyan")
