"""Sets up what a consumer needs to skip duplicate deliveries (the "consumer API").

A consumer is the user's code that handles events. Each consumer gets a DynamoDB table that records
the deliveries it has finished.

A Python function also gets a layer with the `once` decorator, which writes to that table.
"""

from typing import Any, cast

import jsii
from aws_cdk import (
    Annotations,
    Aspects,
    IAspect,
    RemovalPolicy,
    Resource,
    Stack,
)
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_ssm as ssm
from constructs import Construct, IConstruct

from votinova_receiver.consumer import environment, records
from votinova_receiver.declaration import BY_HAND, BY_NOBODY, BY_ONCE, ConsumerParameter

from ..monitoring.dashboard import save_story
from ..naming import place_beside
from ..parts import Parts
from ..policy import allow, allow_keys
from ..resources import asset
from ..resources.storage import like_the_ledger
from ..validation import is_elsewhere, require, require_resource, require_whole
from .consumer_function import RUNS_ONCE, ConsumerFunction, variables_of

_API = "VotinovaSettings"
TABLE_ID = "VotinovaIdempotency"
TABLE_ACTIONS = ["dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:Scan"]


def home_of(consumer: Any, subscription: str) -> Construct:
    """Return the parent construct for a consumer's table and SSM parameter.

    For a Lambda function, the parent is the function. For an IAM role, each subscription has its
    own parent and table, because two separate services may use the same role.
    """
    if isinstance(consumer, lambda_.Function):
        return consumer
    require(
        hasattr(consumer, "role_arn"),
        "The consumer API can't be added to this target. It needs a Function defined in this CDK "
        "app, or an IAM role. Call the subscription's add_consumer_api method with the function "
        "or role that handles the events.",
    )
    scope, id = place_beside(consumer, f"VotinovaConsumer-{subscription}")
    return cast(Construct, scope.node.try_find_child(id) or Construct(scope, id))


def equip(
    consumer: Any, subscription: str, parts: Parts, table: dynamodb.ITable | None
) -> "_ConsumerApi":
    """Give a consumer its table, permissions and settings. Call this for each subscription."""
    home = home_of(consumer, subscription)
    require_whole("With the consumer API, retention_days", parts.retention_days, 7, 3650)
    require_resource(home, "The consumer API's table", table, "table")
    api = home.node.try_find_child(_API)
    if not isinstance(api, _ConsumerApi):
        api = _ConsumerApi(home, table or make_table(home, parts.key, parts.removal_policy))
        api.is_given = table is not None
        allow(consumer, TABLE_ACTIONS, api.table.table_arn)
        allow_keys(consumer, parts.key, api.table.encryption_key, actions=["kms:Decrypt"])
        if isinstance(consumer, lambda_.Function):
            _equip_function(consumer, api.table, subscription)
    require(
        table is None or table.table_name == api.table.table_name,
        f"{consumer.node.path} already has a table. To use a different table, pass it with the "
        "consumer's first subscription.",
    )
    api.subscriptions.add(subscription)
    api.retention_days = max(api.retention_days, parts.retention_days)
    if isinstance(consumer, lambda_.Function):
        names = ",".join(sorted(api.subscriptions))
        consumer.add_environment(environment.SUBSCRIPTIONS_VARIABLE, names)
        consumer.add_environment(environment.RETENTION_VARIABLE, str(api.retention_days))
    return api


class _ConsumerApi(Construct):
    """Holds a consumer's table and settings, which all of the consumer's subscriptions share."""

    table: dynamodb.ITable
    is_given = False  # True if the user passed in an existing table
    retention_days = 0  # the largest `retention_days` of the receivers that feed this consumer

    def __init__(self, home: Construct, table: dynamodb.ITable) -> None:
        names = _names(table)
        for other in home.node.root.node.find_all():
            if isinstance(other, _ConsumerApi) and _names(other.table) & names:
                require(
                    is_elsewhere(other.table, Stack.of(home)),
                    f"{other.node.path.rpartition('/')[0]} has that table already. Two consumers "
                    "that share a table would skip each other's events. Give each its own table.",
                )
        super().__init__(home, _API)
        self.table = table
        self.subscriptions = set[str]()


def writer(consumer: Any, written_by: str | None) -> str:
    """Return `written_by`, or its default for this consumer.

    The value says who records finished deliveries:
    - "once": this package's `once` decorator
    - "hand": the user's own code
    - "nobody": nothing is recorded
    """
    choices = (None, BY_ONCE, BY_HAND, BY_NOBODY)
    require(written_by in choices, 'written_by must be "once", "hand" or "nobody".')
    runtime = consumer.runtime.name if isinstance(consumer, lambda_.Function) else ""
    can_run_once = runtime == "FROM_IMAGE" or RUNS_ONCE.fullmatch(runtime)
    return written_by or (BY_ONCE if can_run_once else BY_HAND)


def _equip_function(function: lambda_.Function, table: dynamodb.ITable, subscription: str) -> None:
    runtime = function.runtime.name
    if RUNS_ONCE.fullmatch(runtime):
        asset.add_layer(function)
    elif runtime.startswith("python"):
        message = (
            f"The decorator `once` needs Python 3.11 or later. On {runtime}, your own code must "
            "record each finished delivery in the function's table."
        )
        Annotations.of(function).add_warning_v2("votinova:oldPython", message)
    Aspects.of(function).add(_AtSynth(_handler_of(function)))
    function.add_environment(environment.TABLE_VARIABLE, table.table_name)
    function.add_environment(environment.OWN_TABLE_VARIABLE, table.table_name)
    function.add_environment(environment.SUBSCRIPTION_VARIABLE, subscription)


def _handler_of(function: lambda_.Function) -> str | None:
    """Return the name of the function's handler, or None if the CDK app doesn't set one.

    Call this during `subscribe`. By the time of the synth, a monitoring tool may have replaced the
    handler, and this would return the name of the tool's wrapper.
    """
    if isinstance(function, ConsumerFunction):
        return function.own_handler
    defined = cast(lambda_.CfnFunction, function.node.default_child)
    # A container image's handler is known only if the CDK app overrides the image's CMD.
    command = getattr(defined.image_config, "command", None)
    return defined.handler or (command[-1] if command else None)


def _names(table: dynamodb.ITable) -> set[str]:
    """Return the names that identify a table, to detect two consumers that share one table."""
    defined = table.node.default_child
    stack = Stack.of(table)
    if not isinstance(defined, dynamodb.CfnTable | dynamodb.CfnGlobalTable):
        return {table.table_name, str(stack.resolve(table.table_name))}
    require(
        [key["attributeName"] for key in stack.resolve(defined.key_schema)] == ["id"],
        f"The table {table.node.path} must have the string key `id`, and no sort key.",
    )
    return {table.table_name, str(stack.resolve(defined.table_name) or table.node.path)}


def make_table(
    scope: Construct, key: kms.IKey | None, removal: RemovalPolicy, name: str | None = None
) -> dynamodb.Table:
    id = dynamodb.Attribute(name=records.KEY_ATTRIBUTE, type=dynamodb.AttributeType.STRING)
    return dynamodb.Table(
        scope,
        TABLE_ID,
        table_name=name,
        partition_key=id,
        time_to_live_attribute=records.TTL_ATTRIBUTE,
        **like_the_ledger(key, removal),
    )


def declare(subscription: Any, parts: Parts, consumer: Any, deadline: int, written_by: str) -> None:
    """Create an SSM parameter that tells the receiver and the CLI where a consumer's table is.

    The parameter goes in the consumer's stack, to avoid a circular dependency between stacks.
    """
    # While a subscription moves between stacks, this parameter exists in both stacks. Each copy
    # needs its own name, or the second deploy would fail. The suffix provides that.
    home = home_of(consumer, subscription.name)
    suffix = home.node.addr[-8:] + subscription.node.addr[-8:]
    name = consumer.function_name if isinstance(consumer, lambda_.Function) else consumer.role_name
    table = subscription.idempotency_table.table_name
    log_group = _log_group(consumer) if isinstance(consumer, lambda_.Function) else ""
    parameter = ConsumerParameter(subscription.name, table, name, deadline, written_by, log_group)
    declared = ssm.StringParameter(
        home,
        f"VotinovaConsumer-{subscription.node.addr[-8:]}",
        parameter_name=parameter.name(parts.name, suffix),
        description="A consumer of a Votinova receiver, for the votinova-receiver command",
        string_value=parameter.value(),
    )
    # Deploy the rule before the SSM parameter. Once the parameter exists, the receiver expects the
    # consumer to finish every new delivery. With no rule yet, a delivery wouldn't reach the
    # consumer, and would be reported as overdue.
    if Stack.of(home) is Stack.of(subscription):
        declared.node.add_dependency(subscription.rule.node.default_child)


def _log_group(function: lambda_.Function) -> str:
    # Reading `function.log_group` would make CDK add a custom resource that creates the log group,
    # so read the name from the CfnFunction.
    logging = cast(lambda_.CfnFunction, function.node.default_child).logging_config
    return getattr(logging, "log_group", None) or f"/aws/lambda/{function.function_name}"


def save_story_of(subscription: Any, parts: Parts, function: lambda_.Function) -> None:
    """Save a Logs Insights query that follows one delivery from the bus to the function."""
    stack = Stack.of(function)
    names = [f"/aws/events/{parts.name}", _log_group(function)]
    # The query should also search the receiver's log groups. But referring to them makes this stack
    # depend on the receiver's stack, which could create a cycle. So add them only if that
    # dependency exists already.
    used_resources: list[IConstruct] = [parts.alarms.topic]
    if Stack.of(subscription) is stack:
        used_resources.append(parts.bus)
    depends_on_receiver = any(
        Resource.is_owned_resource(resource) and Stack.of(resource) is parts.stack
        for resource in used_resources
    )
    if stack is parts.stack or depends_on_receiver:
        names = [parts.logs.receiver.log_group_name, parts.logs.sweeper.log_group_name, *names]
    scope, id = place_beside(function, f"VotinovaStory-{subscription.node.addr[-8:]}")
    # A saved query's name must be unique. While a user moves a function to another stack, both
    # stacks have the query, so add a suffix that differs between them.
    suffix = subscription.node.addr[-4:] + function.node.addr[-4:]
    consumer = f"{subscription.name} in {function.node.id} ({suffix})"
    save_story(scope, id, parts.name, consumer, names)


@jsii.implements(IAspect)
class _AtSynth:
    """Checks a consumer function at synth, and sets its remaining environment variables.

    This work waits for the synth, because the app can change the function after `subscribe`.
    """

    def __init__(self, handler: str | None) -> None:
        self._handler = handler

    def visit(self, node: IConstruct) -> None:
        if not isinstance(node, lambda_.Function):
            return
        defined = cast(lambda_.CfnFunction, node.node.default_child)
        # The `once` decorator locks a delivery until the function's timeout. A handler that ran
        # longer would lose the lock.
        require(
            not (defined.durable_config or defined.capacity_provider_config),
            f"{node.node.path} is a durable function, or runs on Lambda Managed Instances. Such a "
            "function can outlive its timeout. The `once` decorator could then start a second "
            "attempt before the first has ended. Use a standard Lambda function.",
        )
        if self._handler and environment.HANDLER_VARIABLE not in variables_of(defined):
            node.add_environment(environment.HANDLER_VARIABLE, self._handler)
        if queues := _reporting_queues(node):
            node.add_environment(environment.REPORTING_VARIABLE, ",".join(queues))
        if node.is_bound_to_vpc and _lacks_a_route(defined):
            Annotations.of(defined).add_warning_v2(
                "votinova:noRouteToDynamoDB",
                "This function's subnets have no NAT gateway, and this app gives them no gateway "
                "endpoint for DynamoDB. If the function can't reach DynamoDB, the `once` decorator "
                "fails on every event. Add an endpoint: "
                'vpc.add_gateway_endpoint("DynamoDB", '
                "service=ec2.GatewayVpcEndpointAwsService.DYNAMODB).",
            )


def _reporting_queues(function: lambda_.Function) -> list[str]:
    """Return the ARNs of the function's event sources that have ReportBatchItemFailures on."""
    stack = Stack.of(function)
    everything = stack.node.find_all()
    aliases = [
        construct
        for construct in everything
        if isinstance(construct, lambda_.Alias) and construct.lambda_ is function
    ]
    names = [function.function_arn, function.function_name]
    names += [alias.function_name for alias in aliases]
    return [
        construct.event_source_arn
        for construct in everything
        if isinstance(construct, lambda_.CfnEventSourceMapping)
        and construct.event_source_arn
        and stack.resolve(construct.function_name) in stack.resolve(names)
        and "ReportBatchItemFailures" in (stack.resolve(construct.function_response_types) or ())
    ]


def _lacks_a_route(function: lambda_.CfnFunction) -> bool:
    """Return whether a subnet of the function has neither NAT nor a DynamoDB gateway endpoint."""
    stack = Stack.of(function)
    everything = function.node.root.node.find_all()
    subnet_ids = stack.resolve(function.vpc_config)["subnetIds"]
    route_tables_with_endpoint: list[Any] = []
    for construct in everything:
        if not isinstance(construct, ec2.CfnVPCEndpoint):
            continue
        if "dynamodb" in str(stack.resolve(construct.service_name)):
            route_tables_with_endpoint.extend(stack.resolve(construct.route_table_ids) or ())
    return any(
        stack.resolve(subnet.subnet_id) in subnet_ids
        and stack.resolve(subnet.route_table.route_table_id) not in route_tables_with_endpoint
        for construct in everything
        for subnet in _without_nat(construct)
    )


def _without_nat(vpc: Any) -> list[ec2.ISubnet]:
    """Return the subnets that have no route to a NAT gateway, or [] if `vpc` isn't a VPC."""
    if not hasattr(vpc, "isolated_subnets"):  # `isinstance` wouldn't recognise an imported VPC
        return []
    unrouted = [
        subnet
        for subnet in vpc.private_subnets
        if isinstance(subnet, ec2.Subnet)
        and not any(isinstance(child, ec2.CfnRoute) for child in subnet.node.children)
    ]
    # Public subnets are included, because a Lambda function in a public subnet gets no public IP
    # address, and so can't reach the internet.
    return [*vpc.isolated_subnets, *vpc.public_subnets, *unrouted]
