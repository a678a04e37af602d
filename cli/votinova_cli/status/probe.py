"""`status --probe` sends a signed request, and follows it to the bus and into the logs."""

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

LOOK_BACK = 600  # log searches are widened by this many seconds, in case our clock is off


def probe(survey: Survey) -> Iterator[Line]:
    """Send a signed test request twice, and check that the stack's log queries work.

    The first request must reach the bus, and the second must be answered as a duplicate. The stack
    saves Logs Insights queries for operators, and running them shows whether any is broken.
    """
    deployment = survey.deployment
    delivery = make_delivery(PROBE_TYPE, {})
    [sent] = guarded("Probe", partial(_post, deployment, delivery, "accepted"))
    if sent.level is Level.OK:
        [sent] = guarded("Probe", partial(_find_on_bus, deployment, delivery.id, survey.wait))
        [repeat] = guarded("Repeat", partial(_post, deployment, delivery, "duplicate"))
    else:
        repeat = skipped("not sent, since the first request wasn't accepted", name="Repeat")
    yield from (sent, repeat)

    titles = [names.STORY_QUERY, names.TIMELINE_QUERY, names.REFUSALS_QUERY]
    if names.AUDIT_ALARM in deployment.manifest.alarms:
        titles.append(names.SUMMARY_QUERY)
    for title in titles:
        to_find = delivery.id if title == names.STORY_QUERY and sent.level is Level.OK else None
        [check] = guarded("Query", partial(_run_query, deployment, title, to_find, survey.wait))
        yield check._replace(finding=f"{title}: {check.finding}")


def _post(deployment: Deployment, delivery: Delivery, expected: str) -> Line:
    url = deployment.manifest.url
    trusted = trust(deployment.aws.session)
    try:
        answer = delivery.send(Recipient(url, deployment.signing_key(), trusted), deployment.now())
    except UserError as failure:
        return problem("not sent", str(failure))
    if answer.word == expected:
        return ok(f"answered {answer}")
    return problem(f"answered {answer}, not {expected}", answer.message)


def _find_on_bus(deployment: Deployment, id: str, wait: int) -> Line:
    started = time.monotonic()
    group = deployment.manifest.event_log_group
    since = millis(deployment.now() - LOOK_BACK)
    while not any(id in str(line) for line in deployment.log_lines(group, f'"{id}"', since)):
        if time.monotonic() - started >= wait:
            return _why_not_logged(deployment, id, wait)
        time.sleep(1)
    return ok(f"accepted, and on the bus within {time.monotonic() - started:.1f} s")


def _why_not_logged(deployment: Deployment, id: str, wait: int) -> Line:
    row = deployment.ledger.get(id)
    if row and row.state is not State.PUBLISHED:
        fix = f"For the error, run {deployment.address.quoted('deliveries show', id)}."
        return problem(f"accepted, but not on the bus after {wait} s", fix)
    fix = (
        f"An EventBridge rule should copy every event to {deployment.manifest.event_log_group}. "
        'If the "Bus" check passed, the rule probably lacks permission to write to that log group. '
        "In that case, subscribers still get their events. See EventsNotOnBus in docs/runbook.md."
    )
    return problem(f"published, but not in the event log after {wait} s", fix)


def _run_query(deployment: Deployment, title: str, to_find: str | None, wait: int) -> Line:
    """Run a saved Logs Insights query. If `to_find` is a delivery id, the query must find it."""
    logs = deployment.aws.logs
    name = deployment.manifest.alarm_prefix + title
    saved = logs.describe_query_definitions(queryDefinitionNamePrefix=name)["queryDefinitions"]
    query = next((definition for definition in saved if definition["name"] == name), None)
    if not query:
        return problem("it is gone", RESTORE)
    text = query["queryString"].replace("PASTE_ID", to_find or "none")
    start = partial(logs.start_query, logGroupNames=query["logGroupNames"], queryString=text)
    deadline = time.monotonic() + wait
    fix = "To see why, run the saved query in Logs Insights."
    while True:  # repeat the query, because Logs Insights takes a while to see a new log line
        now = int(deployment.now())
        query_id = start(startTime=now - LOOK_BACK, endTime=now + LOOK_BACK)["queryId"]
        answer = logs.get_query_results(queryId=query_id)
        while answer["status"] in ("Scheduled", "Running"):
            if time.monotonic() >= deadline:
                return skipped(f"still running after {wait} s", "Pass a longer --wait.")
            time.sleep(0.5)
            answer = logs.get_query_results(queryId=query_id)
        if answer["status"] != "Complete":
            return problem(f"the query ended as {answer['status']}", fix)
        if not to_find or answer["results"]:
            return ok("found the probe" if to_find else "AWS ran it")
        if time.monotonic() >= deadline:
            return problem(f"the query didn't find the probe in {wait} s", fix)
        time.sleep(2)
