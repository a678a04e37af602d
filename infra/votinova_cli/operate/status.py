"""`status`: runs the checks and gives a verdict."""

from rich.text import Text

from votinova_receiver.ledger.rows import iso

from ..terminal import STYLES, count, say, say_grid, say_json, text
from . import checks
from .deployment import Deployment


def run(deployment: Deployment, since: int, probe_wait: int | None, as_json: bool) -> bool:
    manifest = deployment.manifest
    if not as_json:
        say(deployment.title, "bold")
        say(manifest.url)
        say("")
    elif probe_wait is not None:
        deployment.announce()

    groups = (checks.secret, checks.ledger, checks.wiring)
    found = [check for group in groups for check in group(deployment)]
    refused, missing = checks.never_arrived(deployment, since)
    found.append(refused)
    if probe_wait is not None:
        found.append(checks.probe(deployment, probe_wait))
    problems = sum(check.level == "problem" for check in found)

    if as_json:
        say_json(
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

    say_grid(map(_cells, found))
    say("")
    if missing:
        say("Refused, and never arrived:", "bold")
        for each in missing:
            say(f"  {iso(each.at)[:19]}Z  {each.reason:<15}  {each.id}")
        say("")
    if problems:
        say(f"{count(problems, 'problem')}.", "bold red")
    else:
        say("All is well.", "bold green")
    return not problems


def _cells(check: checks.Check) -> list[Text]:
    lines = [text(check.finding), *([text(check.fix, "cyan")] if check.fix else [])]
    return [text(check.level, STYLES[check.level]), text(check.name), Text("\n").join(lines)]
