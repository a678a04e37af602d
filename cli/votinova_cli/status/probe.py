"""`status --probe`: a signed request, followed from the URL to the bus and into the logs."""

import time
from collections.abc import Iterator
from functools import partial

from votinova_receiver.ledger.rows import State
from votinova_receiver.protocol.contract import PROBE_TYPE
from votinova_receiver.times import millis
from votinova_shared import manifest as names

from ..deployed.deployment import Deployment
from ..errors import UserError
from ..sending.http import trust
from ..sending.votinova import Delivery, Recipient, make_delivery
from .check import RESTORE, Level, Line, Survey, guarded, ok, problem, skipped

LOOK_BACK = 600  # seconds, for clocks that disagree


def probe(survey: Survey) -> Iterator[Line]:
    deployment, delivery = survey.deployment, make_delivery(PROBE_TYPE, {})
    [sent] = guarded("Probe", partial(_post, deployment, delivery, "accepted"))
    if sent.level is Level.OK:
        [sent] = guarded("Probe", partial(_find_on_bus, deployment, delivery.id, survey.wait))
        [repeat] = guarded("Repeat", partial(_post, deployment, delivery, "duplicate"))
    else:
        repeat = skipped("not sent, since the probe didn't get through", name="Repeat")
    yield from (sent, repeat)

    has_audit = names.AUDIT_ALARM in deployment.manifest.alarms
    summary = [names.SUMMARY_QUERY] if has_audit else []
    for title in (names.STORY_QUERY, names.TIMELINE_QUERY, names.REFUSALS_QUERY, *summary):
        to_find = delivery.id if title == names.STORY_QUERY and sent.level is Level.OK else None
        [check] = guarded("Query", partial(_run_query, deployment, title, to_find, survey.wait))
        yield check._replace(finding=f"{title}: {check.finding}")


def _post(deployment: Deployment, delivery: Delivery, expected: str) -> Line:
    url, trusted = deployment.manifest.url, trust(deployment.aws.session)
    try:
        answer = delivery.send(Recipient(url, deployment.signing_key(), trusted), deployment.now())
    except UserError as failure:
        return problem("not sent", str(failure))
    if answer.word == expected:
        return ok(f"answered {answer}")
    return problem(f"answered {answer}, not {expected}", answer.message)


def _find_on_bus(deployment: Deployment, id: str, wait: int) -> Line:
    started = time.monotonic()
    group, since = deployment.manifest.event_log_group, millis(deployment.now() - LOOK_BACK)
    while not any(id in str(line) for line in deployment.log_lines(group, f'"{id}"', since)):
        if time.monotonic() - started >= wait:
            return _why_not_logged(deployment, id, wait)
        time.sleep(1)
    return ok(f"accepted, and on the bus within {time.monotonic() - started:.1f} s")


def _why_not_logged(deployment: Deployment, id: str, wait: int) -> Line:
    if (row := deployment.ledger.get(id)) and row.state is not State.PUBLISHED:
        fix = f"For the error, run {deployment.address.quoted('deliveries show', id)}."
        return problem(f"accepted, but not on the bus after {wait} s", fix)
    fix = (
        "If the check Bus passed, subscribers get their events, but the event log's rule can't "
        f"write to {deployment.manifest.event_log_group}. See EventsNotOnBus in docs/runbook.md."
    )
    return problem(f"published, but not in the event log after {wait} s", fix)


def _run_query(deployment: Deployment, title: str, to_find: str | None, wait: int) -> Line:
    logs, name = deployment.aws.logs, deployment.manifest.alarm_prefix + title
    saved = logs.describe_query_definitions(queryDefinitionNamePrefix=name)["queryDefinitions"]
    if not (query := next((each for each in saved if each["name"] == name), None)):
        return problem("it is gone", RESTORE)
    text = query["queryString"].replace("PASTE_ID", to_find or "none")
    start = partial(logs.start_query, logGroupNames=query["logGroupNames"], queryString=text)
    deadline, fix = time.monotonic() + wait, "Run it in Logs Insights."
    while True:  # Logs Insights can take a while to see a new line
        now = int(deployment.now())
        id = start(startTime=now - LOOK_BACK, endTime=now + LOOK_BACK)["queryId"]
        while (answer := logs.get_query_results(queryId=id))["status"] in ("Scheduled", "Running"):
            if time.monotonic() >= deadline:
                return skipped(f"still running after {wait} s", "Pass a longer --wait.")
            time.sleep(0.5)
        if answer["status"] != "Complete":
            return problem(f"it ended as {answer['status']}", fix)
        if not to_find or answer["results"]:
            return ok("found the probe" if to_find else "AWS ran it")
        if time.monotonic() >= deadline:
            return problem(f"it didn't find the probe in {wait} s", fix)
        time.sleep(2)
