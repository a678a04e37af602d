"""Grants access to the KMS keys of encrypted topics, queues, buses and streams.

If CDK can't grant the access, the synth prints a warning. See docs/permissions.md.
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
    """What the app knows about the KMS key that encrypts a resource."""

    arn: str  # the key's ARN, or the alias's ARN if the app knows only an imported alias
    construct: kms.IKey | None  # None if the app knows only the key's id, ARN or alias name
    is_alias: bool
    is_aws_managed: bool


def key_of(resource: Any) -> Key | None:
    """Return the resource's KMS key, or None if it has no key or was imported without its key."""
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
    """Return the KMS key id, ARN or alias from the resource's Cfn construct, or None.

    Some higher-level constructs, such as `EventBus`, don't expose their key.
    """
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
    """Return the ARN for a key identifier, which can be an ARN, a key id or an alias name."""
    if identifier.startswith("alias/"):
        return stack.format_arn(service="kms", resource=identifier)
    if "arn" in str(stack.resolve(identifier)).lower():
        return identifier
    return stack.format_arn(service="kms", resource="key", resource_name=identifier)


def allow_own_key(grantee: iam.IGrantable, resource: Any, actions: Sequence[str] = USE_KEY) -> None:
    """Allow the grantee to use the KMS key that encrypts `resource`, if there is such a key."""
    key = key_of(resource)
    if key and not key.is_alias:  # an IAM policy can't grant a key through an alias's ARN
        allow(grantee, actions, key.arn)


def allow_writing_role(scope: IConstruct, role: iam.IRole, target: Any) -> None:
    """Let `role` use the KMS key that encrypts `target`. Warn if KMS may still deny access."""
    key = key_of(target)
    if key is None:
        _warn_of_a_later_key(scope, target)
        return
    allow_own_key(role, target)
    writer = _Writer(scope, "The subscription's role", [role], target)
    if _is_in_another_account(key, Stack.of(scope)):
        writer.warn("the key is in another account")
    # A grant to an alias has no effect, so warn. AWS managed keys are the exception, because every
    # role in the account may use them.
    elif key.is_alias and not key.is_aws_managed:
        writer.warn("the app knows the key only by an alias, and IAM needs the key's own ARN")
    else:
        writer.check_policy_at_synth(key)


def check_given_bus(scope: IConstruct, roles: Sequence[iam.IRole], bus: events.IEventBus) -> None:
    """Warn if `roles` may be unable to use the KMS key of a bus that the user passed in.

    The roles' IAM policies already allow using the key, but the key's policy must allow it too.
    """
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
    """Return the event bus with this ARN, if the app defines that bus.

    The search is needed because `aws_events_targets.EventBus` exposes only the ARN of its bus.
    """
    constructs = scope.node.root.node.find_all()
    buses = (construct for construct in constructs if isinstance(construct, events.EventBus))
    return next((bus for bus in buses if bus.event_bus_arn == arn), None)


def _warn_of_a_later_key(scope: IConstruct, resource: IConstruct | None) -> None:
    if resource is not None:
        Aspects.of(resource).add(_LaterKey(scope, resource), priority=AspectPriority.READONLY)


@jsii.implements(IAspect)
class _LaterKey:
    """Warns if a resource gets its KMS key too late for the receiver to grant access to the key.

    For example, the user passes in an unencrypted topic, and a CDK aspect encrypts the topic later.
    """

    def __init__(self, scope: IConstruct, resource: IConstruct) -> None:
        self._scope = scope
        self._resource = resource

    def visit(self, node: IConstruct) -> None:
        if node is self._resource and key_of(node):
            Annotations.of(self._scope).add_warning_v2(
                _WARNING,
                f"{node.node.path} got its KMS key after you passed the resource to the receiver. "
                "So the receiver granted no access to the key, and writes to the resource may "
                "fail. Set the key first, and then pass the resource. " + _SEE_THE_DOCS,
            )


def _is_in_another_account(key: Key, stack: Stack) -> bool:
    if isinstance(key.construct, kms.Key):
        return differ(key.construct.env.account, stack.account)
    account = stack.split_arn(key.arn, ArnFormat.SLASH_RESOURCE_NAME).account
    return account is not None and differ(account, stack.account)


@jsii.implements(IAspect)
class _Writer:
    """Warns when the roles that write to an encrypted resource may be unable to use its key."""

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
        """Schedule a check of the key's policy for synth, when the policy is complete."""
        if isinstance(key.construct, kms.Key):
            Aspects.of(key.construct).add(self, priority=AspectPriority.READONLY)

    def visit(self, node: IConstruct) -> None:
        if not isinstance(node, kms.CfnKey):
            return
        if not all(_admits(node, role) for role in self._roles):
            self.warn("the key's policy allows neither the role nor its account")


def _admits(key: kms.CfnKey, role: iam.IRole) -> bool:
    """Return whether the key's policy gives access to the role or to a whole account."""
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
    """Let the EventBridge service use the target's KMS key."""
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
        f"{title} can't write to {resource.node.path}, so {consequence}. That resource uses an "
        "AWS managed key (alias/aws/...), whose policy can't be changed. Use a customer key "
        "(a KMS customer managed key) instead. " + _SEE_THE_DOCS,
    )
    statement = service_statement(Stack.of(scope), service)
    if key.construct and key.construct.add_to_resource_policy(statement).statement_added:
        return
    Annotations.of(scope).add_warning_v2(
        _WARNING,
        f"{resource.node.path} is encrypted with a key whose policy CDK can't edit. Make sure "
        f"that the policy lets {service} use the key. Otherwise {consequence}. {_SEE_THE_DOCS}",
    )


def service_statement(stack: Stack, *services: str) -> iam.PolicyStatement:
    """Return a key policy statement that lets these AWS services use the key.

    The statement covers the whole account. If it named one resource with aws:SourceArn, the key
    would depend on that resource, which already depends on the key: a circular dependency.
    """
    return iam.PolicyStatement(
        principals=[iam.ServicePrincipal(service) for service in services],
        actions=["kms:Decrypt", "kms:GenerateDataKey*", "kms:DescribeKey"],
        resources=["*"],
        conditions={"StringEqualsIfExists": {"aws:SourceAccount": stack.account}},
    )
