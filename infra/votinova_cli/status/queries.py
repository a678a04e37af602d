"""Has AWS run a saved query."""

import time

from ..deployed.deployment import Deployment
from .check import Check, Level

LOOK_BACK = 600  # seconds, for clocks that disagree


def check_query(deployment: Deployment, title: str, to_find: str | None, wait: int) -> Check:
    def result(level: Level, finding: str, fix: str = "") -> Check:
        return Check("Query", level, f"{title}: {finding}", fix)

    logs, name = deployment.aws.logs, deployment.manifest.alarm_prefix + title
    saved = logs.describe_query_definitions(queryDefinitionNamePrefix=name)["queryDefinitions"]
    if not (query := next((each for each in saved if each["name"] == name), None)):
        return result(Level.PROBLEM, "it is gone", "See 'Deleted by hand' in docs/runbook.md.")
    text, deadline = (
        query["queryString"].replace("PASTE_ID", to_find or "none"),
        time.monotonic() + wait,
    )
    while True:  # Logs Insights can take a while to see a new line
        now = int(deployment.now())
        try:
            started = logs.start_query(
                logGroupNames=query["logGroupNames"],
                queryString=text,
                startTime=now - LOOK_BACK,
                endTime=now + LOOK_BACK,
            )
        except logs.exceptions.MalformedQueryException as error:
            return result(Level.PROBLEM, "AWS can't parse it", str(error))
        while (answer := logs.get_query_results(queryId=started["queryId"]))["status"] in (
            "Scheduled",
            "Running",
        ):
            if time.monotonic() >= deadline:
                return result(
                    Level.SKIPPED, f"still running after {wait} s", "Pass a longer --wait."
                )
            time.sleep(0.5)
        if answer["status"] != "Complete":
            return result(
                Level.PROBLEM, f"it ended as {answer['status']}", "Run it in Logs Insights."
            )
        if not to_find or answer["results"]:
            return result(Level.OK, "found the probe" if to_find else "AWS ran it")
        if time.monotonic() >= deadline:
            return result(
                Level.PROBLEM, f"it didn't find the probe in {wait} s", "Run it in Logs Insights."
            )
        time.sleep(2)
