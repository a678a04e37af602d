"""`status`: runs the checks and gives a verdict."""

from rich.text import Text

from votinova_receiver.times import iso

from ..terminal import STYLES, count, print_grid, print_json, print_result, text
from .checks import rules, storage
from .checks.check import Check, Level
from .checks.probe import probe
from .checks.refusals import never_arrived
from .deployment import Deployment


def run(deployment: Deployment, since: int, probe_wait: int | None, as_json: bool) -> bool:
    manifest = deployment.manifest
    if not as_json:
        print_result(deployment.title, "bold")
        print_result(manifest.url)
        print_result("")
    elif probe_wait is not None:
        deployment.announce()

    groups = (storage.secret, storage.ledger, rules.check)
    found = [check for group in groups for check in group(deployment)]
    refused, missing = never_arrived(deployment, since)
    found.append(refused)
    if probe_wait is not None:
        found.append(probe(deployment, probe_wait))
    problems = sum(check.level is Level.PROBLEM for check in found)

    if as_json:
        print_json(
            {
                "well": not problems,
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
        return not problems

    print_grid(map(_cells, found))
    print_result("")
    if missing:
        print_result("Refused, and never arrived:", "bold")
        for each in missing:
            print_result(f"  {iso(each.at)[:19]}Z  {each.reason:<15}  {each.id}")
        print_result("")
    if problems:
        print_result(f"{count(problems, 'problem')}.", "bold red")
    else:
        print_result("All is well.", "bold green")
    return not problems


def _cells(check: Check) -> list[Text]:
    lines = [text(check.finding), *([text(check.fix, "cyan")] if check.fix else [])]
    return [text(check.level, STYLES[check.level]), text(check.name), Text("\n").join(lines)]
