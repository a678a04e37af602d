"""`status --probe`: a signed request, followed from the URL to the bus and into the logs."""

import time
from collections.abc import Iterator
from functools import partial

from votinova_manifest import (
    OVERDUE_ALARM,
    REFUSALS_QUERY,
    STORY_QUERY,
    SUMMARY_QUERY,
    TIMELINE_QUERY,
)
from votinova_receiver.protocol.contract import PROBE_TYPE
from votinova_receiver.times import millis

from ..deployed.deployment import Deployment, json_lines
from ..errors import UserError
from ..sending.http import trust
from ..sending.votinova import Delivery, make_delivery
from .check import Check, Level, guarded

LOOK_BACK = 600  # seconds, for clocks that disagree


def probe(deployment: Deployment, wait: int) -> Iterator[Check]:
    delivery = make_delivery(PROBE_TYPE, {})
    [first] = guarded("Probe", partial(_post, "Probe", deployment, delivery, "accepted"))
    if first.level is Level.OK:
        [sent] = guarded("Probe", partial(_find_on_bus, deployment, delivery, wait))
        yield sent
        yield from guarded("Repeat", partial(_post, "Repeat", deployment, delivery, "duplicate"))
    else:
        yield (sent := first)
        yield Check("Repeat", Level.SKIPPED, "not sent, since the probe didn't get through")

    summary = [SUMMARY_QUERY] if OVERDUE_ALARM in deployment.manifest.alarms else []
    for title in (STORY_QUERY, TIMELINE_QUERY, REFUSALS_QUERY, *summary):
        to_find = delivery.id if title == STORY_QUERY and sent.level is Level.OK else None
        yield from guarded("Query", partial(check_query, deployment, title, to_find, wait), title)


def _find_on_bus(deployment: Deployment, delivery: Delivery, wait: int) -> Check:
    started = time.monotonic()
    group, since = deployment.manifest.event_log_group, millis(deployment.now() - LOOK_BACK)
    while not any(
        delivery.id in str(line) for line in json_lines(deployment, group, delivery.id, since)
    ):
        if time.monotonic() - started >= wait:
            fix = f"`deliveries show {delivery.id}` says whether it was published."
            return Check(
                "Probe", Level.PROBLEM, f"accepted, but not on the bus after {wait} s", fix
            )
        time.sleep(1)
    return Check(
        "Probe", Level.OK, f"accepted, and on the bus within {time.monotonic() - started:.1f} s"
    )


def _post(name: str, deployment: Deployment, delivery: Delivery, expected: str) -> Check:
    try:
        url, trusted = deployment.manifest.url, trust(deployment.aws.session)
        answer = delivery.send(url, deployment.signing_key(), deployment.now(), trusted)
    except UserError as failure:
        return Check(name, Level.PROBLEM, "not sent", str(failure))
    if answer.word == expected:
        return Check(name, Level.OK, f"answered {answer.status} {expected}")
    finding = f"answered {answer.status} {answer.word}, not {expected}"
    return Check(name, Level.PROBLEM, finding, answer.message)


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
