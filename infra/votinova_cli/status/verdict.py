"""`status`: runs the checks and gives a verdict."""

from collections import Counter
from typing import NamedTuple

from rich.text import Text

from votinova_receiver.times import iso

from ..choices import StackChoice
from ..deployed.deployment import find
from ..terminal import (
    STYLES,
    confirm,
    count,
    print_grid,
    print_json,
    print_note,
    print_result,
    text,
)
from . import alarm_test, rules, storage
from .check import Check, Level, unless_refused
from .heartbeat import heartbeat
from .probe import probe
from .refusals import never_arrived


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

    beat = heartbeat(deployment)
    refused, missing = never_arrived(deployment, options.since)
    found = [
        *storage.secret(deployment),
        beat.check,
        *storage.ledger(deployment),
        *rules.check(deployment, beat.clears_its_alarm),
        refused,
    ]
    if options.probe:
        found += probe(deployment, options.wait)
    if options.test_alarm:
        found.append(
            unless_refused(alarm_test.NAME, lambda: alarm_test.ring(deployment, options.wait))
        )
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

    print_grid(map(_cells, found))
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
    else:
        print_result("All is well.", "bold green")
    return exit_code


def _cells(check: Check) -> list[Text]:
    lines = [text(check.finding), *([text(check.fix, "cyan")] if check.fix else [])]
    return [text(check.level, STYLES[check.level]), text(check.name), Text("\n").join(lines)]
