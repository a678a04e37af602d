"""The bus and its subscriptions."""

import json
from collections.abc import Iterator
from functools import cache, partial
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from votinova_manifest import DEAD_LETTERS_ALARM, subscription_of_alarm
from votinova_receiver.aws import error_code
from votinova_receiver.bus.envelope import selectors_of
from votinova_receiver.tracking.subscriptions import Rule, all_rules, subscriptions_among

from ..deployed import failures, subscriptions
from ..deployed.deployment import Deployment
from ..terminal import count
from . import consumers
from .alarms import check_alarms, check_topic, find_alarms
from .check import Check, Level, guarded

if TYPE_CHECKING:
    from types_boto3_events.type_defs import RuleTypeDef

_CATCH_FAILURES = (
    "Give a target a dead-letter queue, and a function an on-failure destination too. `subscribe` "
    "and the template subscription.json do both."
)
_READ_FAILURES = (
    "They may be dropped, or go to something other than a queue. If they go to a queue, allow "
    "sqs:GetQueueUrl and sqs:GetQueueAttributes on it."
)
_CATCH_UP = "`replay --since` the time that it stopped"


def check(deployment: Deployment, recovering: bool, since: int) -> Iterator[Check]:
    """The bus, its subscriptions and the alarms, each of which can show that another is gone."""
    alarms = cache(lambda: find_alarms(deployment))
    found: list[Rule] = []

    def watched() -> set[str]:
        return {it for name in alarms() if (it := subscription_of_alarm(DEAD_LETTERS_ALARM, name))}

    def bus() -> Iterator[Check]:
        if deployment.bus.is_missing():
            fix = "Create it and its rules again, then `replay --since` the time that it went."
            finding = f"{deployment.manifest.bus} is gone, and events are dropped"
            yield Check("Bus", Level.PROBLEM, finding, fix)
            return
        rules = all_rules(deployment.aws.events, deployment.manifest.bus)
        found.extend(subscriptions_among(rules, deployment.origin))
        yield _bus(deployment, rules)
        for it in found:
            yield from guarded("Subscription", partial(_subscription, deployment, it), it.name)
        yield from guarded("Subscription", without_a_rule)

    def without_a_rule() -> Iterator[Check]:
        for name in sorted(watched() - {each.name for each in found}):
            fix = f"Restore it, then {_CATCH_UP}."
            yield Check("Subscription", Level.PROBLEM, f"{name}: its rule is gone", fix)
        if not found and not watched():
            yield Check("Subscription", Level.NOTE, "none yet", "See docs/subscribing.md.")

    def all_alarms() -> list[Check]:
        missing = [name for name in deployment.manifest.alarms if name not in alarms()]
        unwatched = sorted({it.name for it in found if it.from_cdk} - watched())
        missing += [f"{DEAD_LETTERS_ALARM}/{name}" for name in unwatched]
        return check_alarms(alarms(), missing, recovering)

    yield from guarded("Bus", bus)
    yield from guarded("Consumer", partial(consumers.check, deployment, found, since))
    yield from guarded("Alarms", all_alarms)
    yield from guarded("Alarm topic", partial(check_topic, deployment))


def _bus(deployment: Deployment, rules: "list[RuleTypeDef]") -> Check:
    own = deployment.manifest.event_log_rule
    finding = f"{deployment.manifest.bus}, {count(len(rules), 'rule')}"
    fix = f"Enable or restore {own}, which feeds the event log."
    if not any(each["Name"] == own and each["State"] != "DISABLED" for each in rules):
        return Check("Bus", Level.PROBLEM, f"{finding}; the receiver's own is off", fix)
    if not subscriptions.targets(deployment, own):
        return Check("Bus", Level.PROBLEM, f"{finding}; the receiver's own has no target", fix)
    return Check("Bus", Level.OK, finding)


def _subscription(deployment: Deployment, it: Rule) -> Check:
    def result(level: Level, finding: str, fix: str = "") -> Check:
        caveat = f"{it.name}'s failures weren't checked" if level is Level.NOTE else ""
        return Check("Subscription", level, f"{it.name}: {_summary(it)}; {finding}", fix, caveat)

    redrive = deployment.command("redrive", it.name)
    if not it.enabled:
        return result(Level.PROBLEM, "its rule is disabled", f"Enable {it.rule}, then {_CATCH_UP}.")
    if not (targets := subscriptions.targets(deployment, it.rule)):
        fix = f"Restore the target of {it.rule}, then {_CATCH_UP}."
        return result(Level.PROBLEM, "its rule has no target", fix)
    if fault := subscriptions.connection_fault(deployment, it, targets):
        then = f"Then run `{redrive}`; EventBridge retries the rest."
        return result(Level.PROBLEM, fault.finding, f"{fault.fix} {then}")
    try:
        found = failures.of(deployment, it)
    except ClientError as error:
        if error_code(error) not in failures.QUEUE_IS_GONE:
            raise
        restore = "Restore it. Until then, what the target refuses is dropped."
        return result(Level.PROBLEM, "its dead-letter queue is gone", restore)
    if found.letters:
        fix = f"Fix the consumer, then run `{redrive}`."
        return result(Level.PROBLEM, count(found.letters, "dead letter"), fix)
    if whose := " and ".join(found.dropped):
        return result(Level.PROBLEM, f"the failures of {whose} are dropped", _CATCH_FAILURES)
    if whose := " and ".join(found.unread):
        return result(Level.NOTE, f"the failures of {whose} can't be read", _READ_FAILURES)
    return result(Level.OK, "no dead letters")


def _summary(rule: Rule) -> str:
    where = rule.pattern.get("detail", {}).get("data")
    condition = f" where {json.dumps(where, ensure_ascii=False)}" if where else ""
    return ", ".join(selectors_of(rule.pattern)) + condition
