"""Sets up the consumer API, which lets a consumer skip deliveries that it has already finished.

Each consumer gets a DynamoDB table, with a record (a receipt) for each finished delivery. A
function also gets environment variables. A Python function also gets a layer with `once`, the
decorator that writes those records.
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
    """Return the construct under which a consumer's table and SSM parameter are created.

    For a function, this is the function itself. A role gets a separate construct, and so a separate
    table, for each subscription. Several services often share a role. If they also shared a table,
    each service would skip the events that another had finished.
    """
    if isinstance(consumer, lambda_.Function):
        return consumer
    require(
        hasattr(consumer, "role_arn"),
        "The consumer API needs a Function of this app, or a role. If your consumer is behind a "
        "queue, a topic, an alias or a URL, pass its function or role to the subscription's "
        "add_consumer_api.",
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
    is_given = False  # True if the user's CDK app supplied the table, and this package didn't
    retention_days = 0  # the longest retention among the receivers that send the consumer events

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
    """Return what records the deliveries that the consumer has finished.

    The result is "once" (this package's `once` decorator), "hand" (the consumer's own code) or
    "nobody". The default is "once" for a container image or Python 3.11+, and otherwise "hand".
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
            f"`once` needs Python 3.11 or later. On {runtime}, your own code must write the "
            "receipts that record which deliveries the function has finished."
        )
        Annotations.of(function).add_warning_v2("votinova:oldPython", message)
    Aspects.of(function).add(_AtSynth(_handler_of(function)))
    function.add_environment(environment.TABLE_VARIABLE, table.table_name)
    function.add_environment(environment.OWN_TABLE_VARIABLE, table.table_name)
    function.add_environment(environment.SUBSCRIPTION_VARIABLE, subscription)


def _handler_of(function: lambda_.Function) -> str | None:
    """Return the name of the function's handler, or None if the CDK app doesn't set one.

    Call this as soon as the function is subscribed, because a monitoring construct may later
    replace the handler with a wrapper.
    """
    if isinstance(function, ConsumerFunction):
        return function.own_handler
    defined = cast(lambda_.CfnFunction, function.node.default_child)
    # For a container image, the app knows the handler only if it overrides the Dockerfile's CMD.
    command = getattr(defined.image_config, "command", None)
    return defined.handler or (command[-1] if command else None)


def _names(table: dynamodb.ITable) -> set[str]:
    """Return the table's name, both as CDK gives it (perhaps a token) and resolved.

    If two constructs refer to the same table, their results have a name in common.
    """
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
    """Create the SSM parameter that tells the command line and the sweeper about a consumer.

    The parameter names the table in which the consumer records finished deliveries. The parameter
    is created in the consumer's stack, because any other stack would have to import the table's
    name, which could create a circular dependency.
    """
    # While a subscription moves to another stack, both stacks have a parameter for it. The suffix
    # gives the two parameters different names.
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
    # Deploy the rule before the SSM parameter (`declared`). Once the parameter exists, every new
    # delivery that the consumer doesn't finish is reported as overdue, even if there was no rule
    # yet to send it.
    if Stack.of(home) is Stack.of(subscription):
        declared.node.add_dependency(subscription.rule.node.default_child)


def _log_group(function: lambda_.Function) -> str:
    # Reading `function.log_group` would make CDK add a custom resource that creates the log group,
    # so read the name from the CfnFunction.
    logging = cast(lambda_.CfnFunction, function.node.default_child).logging_config
    return getattr(logging, "log_group", None) or f"/aws/lambda/{function.function_name}"


def save_story_of(subscription: Any, parts: Parts, function: lambda_.Function) -> None:
    """Save a Logs Insights query that finds one delivery's log lines, including the function's."""
    stack = Stack.of(function)
    names = [f"/aws/events/{parts.name}", _log_group(function)]
    # Include the receiver's and the sweeper's logs only if naming them adds no new dependency
    # between the function's stack and the receiver's stack.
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
    # While a function moves to another stack, both stacks have a saved query for it. The suffix
    # gives the two queries different names.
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
        # The `once` decorator locks a delivery while the handler runs, and the lock expires at the
        # function's timeout. Durable functions, and functions on Lambda Managed Instances, can keep
        # running after that timeout.
        require(
            not (defined.durable_config or defined.capacity_provider_config),
            f"{node.node.path} is durable or on Managed Instances, where `once` can't tell when an "
            "attempt has ended. A retry could then run while the first attempt is still running. "
            "Use a standard Lambda function.",
        )
        if self._handler and environment.HANDLER_VARIABLE not in variables_of(defined):
            node.add_environment(environment.HANDLER_VARIABLE, self._handler)
        if queues := _reporting_queues(node):
            node.add_environment(environment.REPORTING_VARIABLE, ",".join(queues))
        if node.is_bound_to_vpc and _lacks_a_route(defined):
            Annotations.of(defined).add_warning_v2(
                "votinova:noRouteToDynamoDB",
                "This function's subnets have no NAT gateway, and this app gives them no gateway "
                "endpoint for DynamoDB. If the function can't reach DynamoDB, `once` fails on "
                "every event. Add an endpoint: "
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
    # Public subnets are included, because a Lambda function gets no public IP address and so can't
    # reach the internet from them.
    return [*vpc.isolated_subnets, *vpc.public_subnets, *unrouted]
