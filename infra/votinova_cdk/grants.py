"""The IAM permissions for reading and operating a receiver with the command line.

docs/permissions.md lists them.
"""

from typing import Any

from aws_cdk import Stack, Token
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam
from constructs import IConstruct

from votinova_receiver.consumer.records import BODY_PREFIX
from votinova_receiver.declaration import consumers_path
from votinova_receiver.ledger.schema import Index
from votinova_shared.manifest import TEST_ALARM

from .keys import allow_own_key
from .naming import place_beside, top_stack
from .parts import Parts
from .policy import acknowledge_nag, allow, allow_keys
from .subscriptions.consumer_api import TABLE_ID
from .validation import require

# A managed policy is limited to 6,144 characters, so the queues' ARNs are spread over several
# policies. The first policy takes fewer queues, because it also holds the other permissions.
_QUEUES_IN_FIRST_POLICY = 2
_QUEUES_A_POLICY = 40


class Grant:
    """Gives one role, user or group the permissions to read or to operate a receiver.

    The permissions get their own managed policies. This keeps their cdk-nag suppressions away from
    the grantee's other policies.
    """

    def __init__(self, parts: Parts, grantee: iam.IGrantable, operate: bool) -> None:
        self._identity: Any = getattr(grantee, "grant_principal", None)
        require(hasattr(self._identity, "add_managed_policy"), "Grant to a role, user or group.")
        self._stack = parts.stack
        self._operate = operate
        self._name = f"{parts.name}-{'Operate' if operate else 'Read'}"
        self._queues: set[str] = set()
        self._queue_statements: dict[int, iam.PolicyStatement] = {}
        self.policy = self._policy(1)
        _allow_looking(self.policy, parts)
        if operate:
            _allow_operating(self.policy, parts)

    def add_dead_letters(self, queue_name: str) -> None:
        arn = self._stack.format_arn(service="sqs", resource=queue_name)
        number = 2 + (len(self._queues) - _QUEUES_IN_FIRST_POLICY) // _QUEUES_A_POLICY
        self._queues.add(queue_name)
        if number not in self._queue_statements:
            verbs = ["GetQueueAttributes", "GetQueueUrl"]
            if self._operate:
                verbs += ["ChangeMessageVisibility", "DeleteMessage", "ReceiveMessage"]
            statement = iam.PolicyStatement(actions=[f"sqs:{verb}" for verb in verbs])
            self._policy(number).add_statements(statement)
            self._queue_statements[number] = statement
        self._queue_statements[number].add_resources(arn)

    def add_table(self, table: dynamodb.ITable) -> None:
        """Let the grantee read one more DynamoDB table."""
        allow_reading_table(self._policy("Tables"), table)

    def _policy(self, number: int | str) -> iam.ManagedPolicy:
        identity = self._identity
        scope, id = place_beside(identity, f"{self._name}-{number}")
        existing = scope.node.try_find_child(id)
        if isinstance(existing, iam.ManagedPolicy):
            return existing
        policy = iam.ManagedPolicy(scope, id)
        # Prefer attach_to_* to add_managed_policy, which can cause a circular dependency: role ->
        # this policy -> KMS key -> role.
        if isinstance(identity, iam.Role):
            policy.attach_to_role(identity)
        elif hasattr(identity, "user_name"):
            policy.attach_to_user(identity)
        elif hasattr(identity, "group_name"):
            policy.attach_to_group(identity)
        else:  # an imported role; CDK ignores this call if the role is immutable
            identity.add_managed_policy(policy)
        return policy


def _allow_looking(policy: iam.ManagedPolicy, parts: Parts) -> None:
    stack = parts.stack
    table = parts.table
    bus = parts.bus
    # A nested stack's name is unknown until deploy, but starts with its parent's name. So for a
    # nested stack, match "<parent>-*".
    name = top_stack(stack).stack_name + ("-*" if stack.nested else "")
    stacks = _wildcard(
        policy,
        stack,
        "cloudformation",
        f"stack/{name}/*",
        "The policy needs a wildcard, because a stack's ARN ends in a random id.",
    )
    allow(policy, ["cloudformation:DescribeStacks"], stacks)
    indexes = [f"{table.table_arn}/index/{index}" for index in Index]
    reading = ["dynamodb:BatchGetItem", "dynamodb:GetItem", "dynamodb:Query"]
    allow(policy, reading, table.table_arn, *indexes)
    allow(policy, ["secretsmanager:DescribeSecret"], parts.secret.secret_arn)
    allow(policy, ["events:DescribeEventBus"], bus.event_bus_arn)
    allow(policy, ["sns:ListSubscriptionsByTopic"], parts.alarms.topic.topic_arn)
    allow(policy, ["logs:FilterLogEvents"], *(group.log_group_arn for group in parts.logs))
    allow_reading_consumers(policy, parts)
    # A rule's ARN ends in rule/NAME on the default bus, and in rule/BUS/NAME on any other. If the
    # bus's name is unknown until deploy, use rule/*, which matches both forms.
    bus_name = getattr(bus.node.default_child, "name", None) or bus.event_bus_name
    on_bus = "" if bus_name == "default" or Token.is_unresolved(bus_name) else f"{bus_name}/"
    rules = _wildcard(
        policy,
        stack,
        "events",
        f"rule/{on_bus}*",
        "The `status` command checks every rule on the bus.",
    )
    allow(policy, ["events:ListTargetsByRule"], rules)
    functions = _wildcard(
        policy,
        stack,
        "lambda",
        "function:*",
        "The command line reads the async invoke settings of any function that a rule targets.",
    )
    allow(policy, ["lambda:GetFunctionEventInvokeConfig"], functions)
    allow(policy, ["cloudwatch:DescribeAlarms", "events:ListConnections", "events:ListRules"], "*")
    acknowledge_nag(
        policy, "IAM5[Resource::*]", "These read-only actions list or query across resources."
    )
    allow_keys(policy, parts.key, table.encryption_key, actions=["kms:Decrypt"])


def _allow_operating(policy: iam.ManagedPolicy, parts: Parts) -> None:
    verbs = ("GetSecretValue", "PutSecretValue", "UpdateSecretVersionStage")
    allow(policy, [f"secretsmanager:{verb}" for verb in verbs], parts.secret.secret_arn)
    allow(policy, ["dynamodb:PutItem", "dynamodb:UpdateItem"], parts.table.table_arn)
    allow(policy, ["events:PutEvents"], parts.bus.event_bus_arn)
    allow_keys(policy, parts.key, parts.secret.encryption_key)
    allow_own_key(policy, parts.bus)
    # The commands `status --probe` and `status --test-alarm` need the permissions below.
    groups = (parts.logs.receiver, parts.logs.sweeper, parts.logs.events)
    allow(policy, ["logs:StartQuery"], *(group.log_group_arn for group in groups))
    allow(policy, ["logs:DescribeQueryDefinitions", "logs:GetQueryResults"], "*")
    name = f"alarm:{parts.alarms.prefix}{TEST_ALARM}"
    alarm = parts.stack.format_arn(service="cloudwatch", resource=name)
    allow(policy, ["cloudwatch:DescribeAlarmHistory", "cloudwatch:SetAlarmState"], alarm)


def allow_reading_consumers(policy: iam.ManagedPolicy | iam.IRole, parts: Parts) -> None:
    path = parts.stack.format_arn(service="ssm", resource=f"parameter{consumers_path(parts.name)}")
    allow(policy, ["ssm:GetParametersByPath"], path)
    # If the bus has a customer managed key, ListRules needs permission to decrypt with that key.
    allow_own_key(policy, parts.bus, ["kms:Decrypt"])
    # Match the consumers' tables with a wildcard. Exact ARNs would create a circular dependency,
    # because the consumers' stacks already depend on this stack.
    reason = (
        "The policy needs a wildcard, because the consumers' tables have generated names. An IAM "
        "condition excludes the items that hold event bodies."
    )
    tables = _wildcard(policy, parts.stack, "dynamodb", f"table/*{TABLE_ID}*", reason)
    _allow_reading_receipts(policy, tables)


def allow_reading_table(grantee: iam.IGrantable, table: dynamodb.ITable) -> None:
    _allow_reading_receipts(grantee, table.table_arn)
    allow_keys(grantee, table.encryption_key, actions=["kms:Decrypt"])


def _allow_reading_receipts(grantee: iam.IGrantable, arn: str) -> None:
    # A session handler stores events in its table. Exclude those items, so that the grantee can see
    # the receipts but not the events' bodies.
    no_body = {"ForAllValues:StringNotLike": {"dynamodb:LeadingKeys": [f"{BODY_PREFIX}*"]}}
    actions = ["dynamodb:BatchGetItem", "dynamodb:DescribeTable"]
    statement = iam.PolicyStatement(actions=actions, resources=[arn], conditions=no_body)
    grantee.grant_principal.add_to_principal_policy(statement)


def _wildcard(policy: IConstruct, stack: Stack, service: str, resource: str, reason: str) -> str:
    """Return an ARN that contains a `*`, and suppress cdk-nag's finding about that ARN.

    The suppression must spell the ARN as cdk-nag does, with each Ref written like <AWS::Region>.
    """
    arn = stack.format_arn(service=service, resource=resource)
    resolved = stack.resolve(arn)
    pieces = [resolved] if isinstance(resolved, str) else resolved["Fn::Join"][1]
    finding = "".join(piece if isinstance(piece, str) else f"<{piece['Ref']}>" for piece in pieces)
    acknowledge_nag(policy, f"IAM5[Resource::{finding}]", reason)
    return arn
