"""Creates the two Lambda functions and their least-privilege roles.

- The receiver answers webhooks.
- The sweeper runs every minute. It retries publishing, and checks for overdue deliveries.
"""

from aws_cdk import Duration
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from votinova_receiver import settings as limits
from votinova_receiver.ledger.schema import TASK_PREFIX, Index
from votinova_receiver.settings import HEARTBEAT_EVENT, SWEEP_INTERVAL, Settings

from .grants import allow_reading_consumers
from .keys import allow_own_key
from .parts import Parts
from .policy import acknowledge_nag, allow, allow_keys
from .resources import asset

SWEEPER_MEMORY = 512  # in MB; some new AWS accounts limit a function to 512 MB


def make_receiver(
    scope: Construct, settings: Settings, parts: Parts, memory: int
) -> lambda_.Function:
    function = _function(scope, "Receiver", settings, parts, limits.RECEIVER_TIMEOUT, memory)
    ledger = parts.table.table_arn
    allow(function, ["secretsmanager:GetSecretValue"], settings.secret_arn)
    allow(function, ["dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:UpdateItem"], ledger)
    allow(function, ["events:PutEvents"], parts.bus.event_bus_arn)
    allow_keys(function, parts.secret.encryption_key, actions=["kms:Decrypt"])
    allow_keys(function, parts.key, parts.table.encryption_key)
    allow_own_key(function, parts.bus)
    return function


def make_sweeper(scope: Construct, settings: Settings, parts: Parts) -> lambda_.Function:
    function = _function(scope, "Sweeper", settings, parts, limits.SWEEPER_TIMEOUT, SWEEPER_MEMORY)
    indexes = (f"{parts.table.table_arn}/index/{index}" for index in Index)
    allow(function, ["dynamodb:Query"], parts.table.table_arn, *indexes)
    actions = ["dynamodb:BatchGetItem", "dynamodb:GetItem", "dynamodb:UpdateItem"]
    allow(function, actions, parts.table.table_arn)
    _allow_closing_tasks(function, parts)
    allow(function, ["events:DescribeEventBus", "events:PutEvents"], parts.bus.event_bus_arn)
    allow_keys(function, parts.key, parts.table.encryption_key)
    allow_own_key(function, parts.bus)
    assert function.role
    allow_reading_consumers(function.role, parts)
    allow(function, ["events:ListRules"], "*")
    acknowledge_nag(
        function.role, "IAM5[Resource::*]", "events:ListRules can't be limited to a resource ARN."
    )
    return function


def _allow_closing_tasks(grantee: iam.IGrantable, parts: Parts) -> None:
    """Let the sweeper delete tasks from the ledger, but no other items."""
    only_tasks = {"ForAllValues:StringLike": {"dynamodb:LeadingKeys": [f"{TASK_PREFIX}*"]}}
    statement = iam.PolicyStatement(
        actions=["dynamodb:DeleteItem"], resources=[parts.table.table_arn], conditions=only_tasks
    )
    grantee.grant_principal.add_to_principal_policy(statement)


def make_schedule(
    scope: Construct, sweeper: lambda_.IFunction, receiver: lambda_.IFunction
) -> None:
    """Invoke both functions every minute. The receiver gets an event that runs its health check.

    Lambda's retries are turned off, because the next minute's invocation serves as the retry.
    """
    interval = Duration.seconds(SWEEP_INTERVAL)
    for function in (sweeper, receiver):
        function.configure_async_invoke(retry_attempts=0, max_event_age=interval)
    heartbeat = events.RuleTargetInput.from_object(HEARTBEAT_EVENT)
    events.Rule(
        scope,
        "SweeperSchedule",
        schedule=events.Schedule.rate(interval),
        targets=[
            targets.LambdaFunction(sweeper, max_event_age=interval),
            targets.LambdaFunction(receiver, max_event_age=interval, event=heartbeat),
        ],
    )


def _function(
    scope: Construct, name: str, settings: Settings, parts: Parts, timeout: int, memory: int
) -> lambda_.Function:
    log_group = getattr(parts.logs, name.lower())
    role = iam.Role(scope, f"{name}Role", assumed_by=iam.ServicePrincipal("lambda.amazonaws.com"))
    allow(role, ["logs:CreateLogStream", "logs:PutLogEvents"], log_group.log_group_arn)
    function = lambda_.Function(
        scope,
        name,
        description=f"Votinova {name.lower()} of {settings.endpoint}",
        runtime=asset.RUNTIME,
        architecture=lambda_.Architecture.ARM_64,
        code=asset.function_code(scope),
        handler=f"votinova_receiver.{name.lower()}_function.handler",
        environment=settings.to_environment(),
        timeout=Duration.seconds(timeout),
        memory_size=memory,
        log_group=log_group,
        role=role,
        # The function needs no X-Ray SDK: botocore passes Lambda's trace header on to PutEvents.
        tracing=lambda_.Tracing.ACTIVE if parts.tracing else None,
    )
    if parts.tracing:
        acknowledge_nag(
            role, "IAM5[Resource::*]", "X-Ray's actions can't be limited to a resource ARN."
        )
    acknowledge_nag(
        function, "L1", "The runtime is pinned to Python 3.13, which this package is tested on."
    )
    return function
