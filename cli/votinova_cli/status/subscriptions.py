"""The bus, and whether each subscription on it can deliver."""

import json
from collections.abc import Iterator
from functools import partial

from votinova_receiver.bus.envelope import selectors_of
from votinova_receiver.bus.rules import Rule, all_rules, subscriptions_among
from votinova_shared.commands import TRY_A_REPLAY

from ..deployed import failures
from ..deployed.deployment import Deployment
from ..deployed.subscriptions import connection_fault
from ..terminal import count
from .alarms import with_alarm
from .check import Line, Survey, guarded, note, ok, problem, skipped

_CATCH_FAILURES = (
    "Give a target a dead-letter queue, and a function an on-failure destination too. `subscribe` "
    "and the template subscription.json do both."
)
_READ_FAILURES = (
    "They may be dropped, or go to something other than a queue. If they go to a queue, allow "
    "sqs:GetQueueUrl and sqs:GetQueueAttributes on it."
)


def bus(survey: Survey) -> Iterator[Line]:
    deployment = survey.deployment
    name, own = deployment.manifest.bus, deployment.manifest.event_log_rule
    if deployment.bus.is_missing():
        fix = f"Create it and its rules again, {_catch_up(deployment)}"
        yield problem(f"{name} is gone, and events are dropped", fix)
        return
    rules = all_rules(deployment.aws.events, name)
    survey.subscriptions += subscriptions_among(rules, deployment.origin)
    finding = f"{name}, {count(len(rules), 'rule')}"
    is_on = any(each["Name"] == own and each["State"] != "DISABLED" for each in rules)
    if is_on and deployment.targets(own):
        yield ok(finding)
    else:
        fault, fix = "has no target" if is_on else "is off", f"Restore the event log's rule, {own}."
        yield problem(f"{finding}; the receiver's own {fault}", fix)
    for rule in survey.subscriptions:
        yield from guarded("Subscription", partial(_subscription, deployment, rule), rule.name)
    yield from guarded("Subscription", partial(_without_a_rule, survey))


def _catch_up(deployment: Deployment) -> str:
    return (
        f"then replay what came meanwhile. {deployment.address.quoted(TRY_A_REPLAY)} shows a day's."
    )


def _without_a_rule(survey: Survey) -> Iterator[Line]:
    """A subscription whose rule was deleted still has its alarm."""
    for name in sorted(with_alarm(survey) - {each.name for each in survey.subscriptions}):
        yield problem(f"{name}: its rule is gone", f"Restore it, {_catch_up(survey.deployment)}")
    if not survey.subscriptions and not with_alarm(survey):
        yield note("none yet", "See docs/subscribing.md.")


def _subscription(deployment: Deployment, rule: Rule) -> Line:
    where = rule.pattern.get("detail", {}).get("data")
    condition = f" where {json.dumps(where, ensure_ascii=False)}" if where else ""
    takes, found = ", ".join(selectors_of(rule.pattern)) + condition, _delivers(deployment, rule)
    return found._replace(finding=f"{rule.name}: {takes}; {found.finding}")


def _delivers(deployment: Deployment, rule: Rule) -> Line:
    redrive = deployment.address.command("redrive", ids=[rule.name])
    if not rule.enabled:
        return problem("its rule is disabled", f"Enable {rule.rule}, {_catch_up(deployment)}")
    if not deployment.targets(rule.rule):
        return problem(
            "its rule has no target", f"Restore the target of {rule.rule}, {_catch_up(deployment)}"
        )
    if fault := connection_fault(deployment, rule):
        return problem(fault[0], f"{fault[1]} Then run `{redrive}`; EventBridge retries the rest.")
    try:
        found = failures.of(deployment, rule)
    except failures.QueueIsGone:
        return problem("its dead-letter queue is gone", failures.RESTORE_THE_QUEUE)
    except failures.QueueIsUnreadable:
        return skipped("its dead-letter queue can't be read", failures.ALLOW_READING)
    if size := found.letters:
        advice = failures.how_to_handle_letters(deployment, rule.name)
        return problem(count(size, "dead letter"), "\n".join(advice))
    if whose := " and ".join(found.dropped):
        return problem(f"the failures of {whose} are dropped", _CATCH_FAILURES)
    if whose := " and ".join(found.unread):
        caveat = f"Not checked: the failures of {rule.name}."
        return note(f"the failures of {whose} can't be read", _READ_FAILURES, caveat)
    return ok("no dead letters")
