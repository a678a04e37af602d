"""Lets whoever writes to a topic, queue, bus or stream use that resource's own key.

A role needs a grant in its own policy, and a service needs a statement in the key's policy. Where
the app can't arrange that, the synth says so (docs/permissions.md).
"""

from collections.abc import Sequence
from fnmatch import fnmatch
from typing import Any, NamedTuple

import jsii
from aws_cdk import Annotations, ArnFormat, AspectPriority, Aspects, IAspect, Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kinesisfirehose as firehose
from aws_cdk import aws_kms as kms
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from constructs import IConstruct

from .policy import USE_KEY, allow, behind_alias
from .validation import differ, require

_WARNING = "votinova:keyAccess"
_SEE_THE_DOCS = "See 'A topic, queue or bus with its own key' in docs/permissions.md."


class Key(NamedTuple):
    arn: str  # of the key, or of an alias that the app only imports
    construct: kms.IKey | None  # None if the resource only names the key
    is_alias: bool
    is_aws_managed: bool


def key_of(resource: Any) -> Key | None:
    """None if the resource has no key, or is imported without it."""
    if resource is None:
        return None
    stack = Stack.of(resource)
    key = getattr(resource, "encryption_master_key", None) or getattr(resource, "master_key", None)
    identifier = _identifier_in_template(resource)
    if identifier and (key is None or key.key_arn != identifier):
        key = _defined_in_app(resource, identifier)
    if key:
        key = behind_alias(key)
        arn = key.key_arn
    elif identifier:
        arn = _as_arn(stack, identifier)
    else:
        return None
    return Key(arn, key, is_alias=":alias/" in arn, is_aws_managed=":alias/aws/" in arn)


def _identifier_in_template(resource: Any) -> str | None:
    """A bus or a stream doesn't tell its key, and any resource can be given one on its L1."""
    defined = resource.node.default_child or resource
    if isinstance(defined, firehose.CfnDeliveryStream):
        return getattr(defined.delivery_stream_encryption_configuration_input, "key_arn", None)
    if isinstance(defined, events.CfnEventBus):
        return defined.kms_key_identifier
    if isinstance(defined, sqs.CfnQueue | sns.CfnTopic):
        return defined.kms_master_key_id
    return None


def _defined_in_app(resource: IConstruct, identifier: str) -> kms.IKey | None:
    for construct in resource.node.root.node.find_all():
        if not isinstance(construct, kms.Key | kms.Alias):
            continue
        if identifier in (construct.key_arn, construct.key_id):
            return construct
    return None


def _as_arn(stack: Stack, identifier: str) -> str:
    """A resource also takes a key's bare id, or an alias's name."""
    if identifier.startswith("alias/"):
        return stack.format_arn(service="kms", resource=identifier)
    if "arn" in str(stack.resolve(identifier)).lower():
        return identifier
    return stack.format_arn(service="kms", resource="key", resource_name=identifier)


def allow_own_key(grantee: iam.IGrantable, resource: Any, actions: Sequence[str] = USE_KEY) -> None:
    key = key_of(resource)
    if key and not key.is_alias:  # in an IAM policy, an alias's ARN doesn't stand for its key
        allow(grantee, actions, key.arn)


def allow_writing_role(scope: IConstruct, role: iam.IRole, target: Any) -> None:
    """Grant a subscription's role the key of its target, and warn if that may not be enough."""
    key = key_of(target)
    if key is None:
        _warn_of_a_later_key(scope, target)
        return
    allow_own_key(role, target)
    writer = _Writer(scope, "The subscription's role", [role], target)
    if _is_in_another_account(key, Stack.of(scope)):
        writer.warn("the key is in another account")
    elif key.is_alias and not key.is_aws_managed:  # AWS's keys admit all the account's roles
        writer.warn("the app knows the key only by an alias, which IAM can't grant")
    else:
        writer.check_policy_at_synth(key)


def check_given_bus(scope: IConstruct, roles: Sequence[iam.IRole], bus: events.IEventBus) -> None:
    """The functions have their grants. Warn if the key's policy may still refuse them."""
    key = key_of(bus)
    if key is None:
        _warn_of_a_later_key(scope, bus)
    if key is None or key.is_aws_managed:
        return
    writer = _Writer(scope, "The roles of the receiver and the sweeper", roles, bus)
    if isinstance(key.construct, kms.Key):
        writer.check_policy_at_synth(key)
    else:
        writer.warn("the key is imported, so CDK can't read or edit its policy")


def bus_in_app(scope: IConstruct, arn: str) -> events.EventBus | None:
    """The target for a bus in aws_events_targets tells only the ARN of its bus."""
    constructs = scope.node.root.node.find_all()
    buses = (construct for construct in constructs if isinstance(construct, events.EventBus))
    return next((bus for bus in buses if bus.event_bus_arn == arn), None)


def _warn_of_a_later_key(scope: IConstruct, resource: IConstruct | None) -> None:
    if resource is not None:
        Aspects.of(resource).add(_LaterKey(scope, resource), priority=AspectPriority.READONLY)


@jsii.implements(IAspect)
class _LaterKey:
    """Notices a key that later code sets, such as an aspect that encrypts every topic."""

    def __init__(self, scope: IConstruct, resource: IConstruct) -> None:
        self._scope = scope
        self._resource = resource

    def visit(self, node: IConstruct) -> None:
        if node is self._resource and key_of(node):
            Annotations.of(self._scope).add_warning_v2(
                _WARNING,
                f"{node.node.path} got its key after it was passed to the receiver, so nothing "
                "that writes to it was allowed to use that key. Set the key first. "
                + _SEE_THE_DOCS,
            )


def _is_in_another_account(key: Key, stack: Stack) -> bool:
    if isinstance(key.construct, kms.Key):
        return differ(key.construct.env.account, stack.account)
    account = stack.split_arn(key.arn, ArnFormat.SLASH_RESOURCE_NAME).account
    return account is not None and differ(account, stack.account)


@jsii.implements(IAspect)
class _Writer:
    """The roles that write to one encrypted resource."""

    def __init__(
        self, scope: IConstruct, title: str, roles: Sequence[iam.IRole], resource: IConstruct
    ) -> None:
        self._scope = scope
        self._title = title
        self._roles = roles
        self._resource = resource

    def warn(self, cause: str) -> None:
        Annotations.of(self._scope).add_warning_v2(
            _WARNING,
            f"{self._title} may be unable to write to {self._resource.node.path}, which is "
            f"encrypted: {cause}. The key's policy must allow {' and '.join(USE_KEY)} to each "
            f"role that writes. {_SEE_THE_DOCS}",
        )

    def check_policy_at_synth(self, key: Key) -> None:
        """By then the app has added all its statements to the policy."""
        if isinstance(key.construct, kms.Key):
            Aspects.of(key.construct).add(self, priority=AspectPriority.READONLY)

    def visit(self, node: IConstruct) -> None:
        if not isinstance(node, kms.CfnKey):
            return
        if not all(_admits(node, role) for role in self._roles):
            self.warn("the key's policy doesn't let IAM policies grant its use")


def _admits(key: kms.CfnKey, role: iam.IRole) -> bool:
    """Whether the key's policy lets the role, or its whole account, use the key."""
    stack = Stack.of(key)
    names = (":root", "'*'", str(stack.resolve(role.role_arn)))
    patterns: list[str] = []
    for statement in stack.resolve(key.key_policy)["Statement"]:
        principals = str(statement.get("Principal"))
        if statement["Effect"] == "Allow" and any(name in principals for name in names):
            actions = statement.get("Action", [])
            patterns += [actions] if isinstance(actions, str) else actions
    return all(any(fnmatch(action, pattern) for pattern in patterns) for action in USE_KEY)


def admit_cloudwatch(scope: IConstruct, topic: sns.ITopic) -> None:
    _admit_service(scope, topic, "CloudWatch", "cloudwatch.amazonaws.com", "alarms reach no one")


def admit_eventbridge(scope: IConstruct, target: Any) -> None:
    """For a target from aws_events_targets that delivers without a role."""
    _admit_service(scope, target, "EventBridge", "events.amazonaws.com", "no event arrives")


def _admit_service(
    scope: IConstruct, resource: Any, title: str, service: str, consequence: str
) -> None:
    key = key_of(resource)
    if key is None:
        _warn_of_a_later_key(scope, resource)
        return
    require(
        not key.is_aws_managed,
        f"{title} can't write to {resource.node.path}, so {consequence}. It is encrypted with an "
        "AWS managed key (alias/aws/...), whose policy can't be changed. Give it a customer key. "
        + _SEE_THE_DOCS,
    )
    statement = service_statement(Stack.of(scope), service)
    if key.construct and key.construct.add_to_resource_policy(statement).statement_added:
        return
    Annotations.of(scope).add_warning_v2(
        _WARNING,
        f"{resource.node.path} is encrypted with a key whose policy CDK can't edit. That policy "
        f"must admit {service}, or {consequence}. {_SEE_THE_DOCS}",
    )


def service_statement(stack: Stack, *services: str) -> iam.PolicyStatement:
    """The condition names the account and no resource, so the key can live in any stack."""
    return iam.PolicyStatement(
        principals=[iam.ServicePrincipal(service) for service in services],
        actions=["kms:Decrypt", "kms:GenerateDataKey*", "kms:DescribeKey"],
        resources=["*"],
        conditions={"StringEqualsIfExists": {"aws:SourceAccount": stack.account}},
    )
