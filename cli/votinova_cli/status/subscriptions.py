"""Checks the event bus, and whether each subscription can deliver events to its target."""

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
    "Give the rule's target a dead-letter queue. If the target is a Lambda function, also give it "
    "an on-failure destination. The CDK method `subscribe` sets up both. So does the template "
    "subscription.json."
)
_READ_FAILURES = (
    "This command couldn't see what happens to the events that the target fails to handle. Check "
    "yourself that those events are kept. If they go to an SQS queue, this command needs "
    "sqs:GetQueueUrl and sqs:GetQueueAttributes on that queue."
)


def bus(survey: Survey) -> Iterator[Line]:
    deployment = survey.deployment
    name = deployment.manifest.bus
    if deployment.bus.is_missing():
        fix = f"Create the bus and its rules again, {_catch_up(deployment)}"
        yield problem(f"{name} is gone, and events are dropped", fix)
        return
    rules = all_rules(deployment.aws.events, name)
    survey.subscriptions += subscriptions_among(rules, deployment.origin)
    finding = f"{name}, {count(len(rules), 'rule')}"
    log_rule = deployment.manifest.event_log_rule
    is_on = any(rule["Name"] == log_rule and rule["State"] != "DISABLED" for rule in rules)
    if is_on and deployment.targets(log_rule):
        yield ok(finding)
    else:
        fault = "has no target" if is_on else "is off"
        fix = f"Restore the rule {log_rule}, which copies every event to CloudWatch Logs."
        yield problem(f"{finding}; the receiver's own rule {fault}", fix)
    for rule in survey.subscriptions:
        yield from guarded("Subscription", partial(_subscription, deployment, rule), rule.name)
    yield from guarded("Subscription", partial(_without_a_rule, survey))


def _catch_up(deployment: Deployment) -> str:
    """Return the second half of a fix, as in "Restore the rule, then replay the deliveries..."."""
    command = deployment.address.quoted(TRY_A_REPLAY)
    return (
        f"then replay the deliveries that were missed. {command} previews a replay of the last "
        "day. To send the deliveries, run that command again without --dry-run."
    )


def _without_a_rule(survey: Survey) -> Iterator[Line]:
    """Report each subscription that still has an alarm, but whose rule was deleted."""
    for name in sorted(with_alarm(survey) - {rule.name for rule in survey.subscriptions}):
        fix = f"Restore the rule, {_catch_up(survey.deployment)}"
        yield problem(f"{name}: its rule is gone", fix)
    if not survey.subscriptions and not with_alarm(survey):
        yield note("none yet", "See docs/subscribing.md.")


def _subscription(deployment: Deployment, rule: Rule) -> Line:
    where = rule.pattern.get("detail", {}).get("data")
    condition = f" where {json.dumps(where, ensure_ascii=False)}" if where else ""
    event_types = ", ".join(selectors_of(rule.pattern))
    line = _delivers(deployment, rule)
    return line._replace(finding=f"{rule.name}: {event_types}{condition}; {line.finding}")


def _delivers(deployment: Deployment, rule: Rule) -> Line:
    """Check that the rule can reach its target, and has a dead-letter queue that is empty."""
    redrive = deployment.address.command("redrive", ids=[rule.name])
    if not rule.enabled:
        return problem("its rule is disabled", f"Enable {rule.rule}, {_catch_up(deployment)}")
    if not deployment.targets(rule.rule):
        return problem(
            "its rule has no target", f"Restore the target of {rule.rule}, {_catch_up(deployment)}"
        )
    if fault := connection_fault(deployment, rule):
        finding, repair = fault
        fix = (
            f"{repair} Then run `{redrive}` to send the dead letters again. EventBridge is "
            "still retrying the events that haven't reached the dead-letter queue."
        )
        return problem(finding, fix)
    try:
        failed = failures.of(deployment, rule)
    except failures.QueueIsGone:
        return problem("its dead-letter queue is gone", failures.RESTORE_THE_QUEUE)
    except failures.QueueIsUnreadable:
        return skipped("its dead-letter queue can't be read", failures.ALLOW_READING)
    if size := failed.letters:
        advice = failures.how_to_handle_letters(deployment, rule.name)
        return problem(count(size, "dead letter"), "\n".join(advice))
    if targets := " and ".join(failed.dropped):
        return problem(f"events that {targets} can't handle are dropped", _CATCH_FAILURES)
    if targets := " and ".join(failed.unread):
        caveat = f"Not checked: whether {rule.name} failed to handle any events."
        return note(f"the failure destination of {targets} can't be read", _READ_FAILURES, caveat)
    return ok("no dead letters")
