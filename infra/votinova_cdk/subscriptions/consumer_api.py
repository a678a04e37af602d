"""Gives a consumer a table for its receipts, and a function its settings and layer too."""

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

_API, TABLE_ID = "VotinovaSettings", "VotinovaIdempotency"
TABLE_ACTIONS = ["dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:Scan"]


def home_of(consumer: Any, subscription: str) -> Construct:
    """Where a consumer's table and parameter go.

    Services often share a role, and would skip each other's events in one table. So a role has one
    for each subscription.
    """
    if isinstance(consumer, lambda_.Function):
        return consumer
    require(
        hasattr(consumer, "role_arn"),
        "The consumer API needs a Function of this app, or a role. For one behind a queue, a "
        "topic, an alias or a URL, call the subscription's add_consumer_api with it.",
    )
    scope, id = place_beside(consumer, f"VotinovaConsumer-{subscription}")
    return cast(Construct, scope.node.try_find_child(id) or Construct(scope, id))


def equip(
    consumer: Any, subscription: str, parts: Parts, table: dynamodb.ITable | None
) -> "_ConsumerApi":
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
        f"{consumer.node.path} already has a table. Pass this one with its first subscription.",
    )
    api.subscriptions.add(subscription)
    api.retention_days = max(api.retention_days, parts.retention_days)
    if isinstance(consumer, lambda_.Function):
        names = ",".join(sorted(api.subscriptions))
        consumer.add_environment(environment.SUBSCRIPTIONS_VARIABLE, names)
        consumer.add_environment(environment.RETENTION_VARIABLE, str(api.retention_days))
    return api


class _ConsumerApi(Construct):
    """What a consumer gets once, however many subscriptions it has."""

    table: dynamodb.ITable
    is_given = False  # the app chose the table, so it can have any name
    retention_days = 0  # the longest among the receivers that feed it

    def __init__(self, home: Construct, table: dynamodb.ITable) -> None:
        names = _names(table)
        for other in home.node.root.node.find_all():
            if isinstance(other, _ConsumerApi) and _names(other.table) & names:
                require(
                    is_elsewhere(other.table, Stack.of(home)),
                    f"{other.node.path.rpartition('/')[0]} has that table already. Two consumers "
                    "would skip each other's events, so give each its own.",
                )
        super().__init__(home, _API)
        self.table, self.subscriptions = table, set[str]()


def writer(consumer: Any, written_by: str | None) -> str:
    """Who writes its receipts. Where `once` can run, it does, unless the app says otherwise."""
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
        message = f"`once` needs Python 3.11, so on {runtime} the function must write its receipts."
        Annotations.of(function).add_warning_v2("votinova:oldPython", message)
    Aspects.of(function).add(_AtSynth(_handler_of(function)))
    function.add_environment(environment.TABLE_VARIABLE, table.table_name)
    function.add_environment(environment.OWN_TABLE_VARIABLE, table.table_name)
    function.add_environment(environment.SUBSCRIPTION_VARIABLE, subscription)


def _handler_of(function: lambda_.Function) -> str | None:
    """Asked when it is subscribed, since a monitoring layer's construct may change it later."""
    if isinstance(function, ConsumerFunction):
        return function.own_handler
    defined = cast(lambda_.CfnFunction, function.node.default_child)
    command = getattr(defined.image_config, "command", None)  # else it is in the Dockerfile
    return defined.handler or (command[-1] if command else None)


def _names(table: dynamodb.ITable) -> set[str]:
    """Each way to name a table at synth, so that two constructs for one table show as one."""
    defined, stack = table.node.default_child, Stack.of(table)
    if not isinstance(defined, dynamodb.CfnTable | dynamodb.CfnGlobalTable):
        return {table.table_name, str(stack.resolve(table.table_name))}
    require(
        [each["attributeName"] for each in stack.resolve(defined.key_schema)] == ["id"],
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
    """Tell the command line and the audit which table has a subscription's receipts.

    The parameter goes in the function's stack. Any other would have to import the table's name,
    which could close a cycle.
    """
    # While a subscription moves to another stack, both stacks have a parameter for it. The suffix
    # keeps their names apart.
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
    # The consumer owes what comes after this is written, so by then the rule must deliver.
    if Stack.of(home) is Stack.of(subscription):
        declared.node.add_dependency(subscription.rule.node.default_child)


def _log_group(function: lambda_.Function) -> str:
    # Not `function.log_group`, which would add a custom resource to make that group.
    logging = cast(lambda_.CfnFunction, function.node.default_child).logging_config
    return getattr(logging, "log_group", None) or f"/aws/lambda/{function.function_name}"


def save_story_of(subscription: Any, parts: Parts, function: lambda_.Function) -> None:
    # The story takes in the receiver's own logs only if that makes no new tie between the stacks.
    stack, names = Stack.of(function), [f"/aws/events/{parts.name}", _log_group(function)]
    used = [parts.alarms.topic, *([parts.bus] if Stack.of(subscription) is stack else [])]
    is_tied = any(Resource.is_owned_resource(it) and Stack.of(it) is parts.stack for it in used)
    if stack is parts.stack or is_tied:
        names[:0] = (each.log_group_name for each in (parts.logs.receiver, parts.logs.sweeper))
    scope, id = place_beside(function, f"VotinovaStory-{subscription.node.addr[-8:]}")
    # While a function moves, its old query and its new one both exist, and need different names.
    suffix = subscription.node.addr[-4:] + function.node.addr[-4:]
    consumer = f"{subscription.name} in {function.node.id} ({suffix})"
    save_story(scope, id, parts.name, consumer, names)


@jsii.implements(IAspect)
class _AtSynth:
    """What depends on things that the app may add to the function after it subscribes."""

    def __init__(self, handler: str | None) -> None:
        self._handler = handler

    def visit(self, node: IConstruct) -> None:
        if not isinstance(node, lambda_.Function):
            return
        defined = cast(lambda_.CfnFunction, node.node.default_child)
        # A claim lasts until the function's timeout, and these two kinds can run on past that.
        require(
            not (defined.durable_config or defined.capacity_provider_config),
            f"{node.node.path} is durable or on Managed Instances, where `once` can't tell when an "
            "attempt has ended, so a retry could act beside it. Use a usual function.",
        )
        if self._handler and environment.HANDLER_VARIABLE not in variables_of(defined):
            node.add_environment(environment.HANDLER_VARIABLE, self._handler)
        if queues := _reporting_queues(node):
            node.add_environment(environment.REPORTING_VARIABLE, ",".join(queues))
        if node.is_bound_to_vpc and _lacks_a_route(defined):
            Annotations.of(defined).add_warning_v2(
                "votinova:noRouteToDynamoDB",
                "This function's subnets have no NAT gateway, and this app gives them no gateway "
                "endpoint for DynamoDB, without which `once` fails on every event. Add one: "
                'vpc.add_gateway_endpoint("DynamoDB", '
                "service=ec2.GatewayVpcEndpointAwsService.DYNAMODB).",
            )


def _reporting_queues(function: lambda_.Function) -> list[str]:
    """The queues whose mappings read a list of failed records that the function returns."""
    stack = Stack.of(function)
    everything = stack.node.find_all()
    aliases = [it for it in everything if isinstance(it, lambda_.Alias) and it.lambda_ is function]
    names = [function.function_arn, *(it.function_name for it in (function, *aliases))]
    return [
        construct.event_source_arn
        for construct in everything
        if isinstance(construct, lambda_.CfnEventSourceMapping)
        and construct.event_source_arn
        and stack.resolve(construct.function_name) in stack.resolve(names)
        and "ReportBatchItemFailures" in (stack.resolve(construct.function_response_types) or ())
    ]


def _lacks_a_route(function: lambda_.CfnFunction) -> bool:
    stack, everything = Stack.of(function), function.node.root.node.find_all()
    used = stack.resolve(function.vpc_config)["subnetIds"]
    served = [
        route_table
        for construct in everything
        if isinstance(construct, ec2.CfnVPCEndpoint)
        and "dynamodb" in str(stack.resolve(construct.service_name))
        for route_table in stack.resolve(construct.route_table_ids) or ()
    ]
    return any(
        stack.resolve(subnet.subnet_id) in used
        and stack.resolve(subnet.route_table.route_table_id) not in served
        for construct in everything
        for subnet in _without_nat(construct)
    )


def _without_nat(vpc: Any) -> list[ec2.ISubnet]:
    if not hasattr(vpc, "isolated_subnets"):  # an imported VPC is no instance of its class
        return []
    unrouted = [
        subnet
        for subnet in vpc.private_subnets
        if isinstance(subnet, ec2.Subnet)
        and not any(isinstance(it, ec2.CfnRoute) for it in subnet.node.children)
    ]
    # A function gets no public address, so a public subnet is as closed to it as an isolated one.
    return [*vpc.isolated_subnets, *vpc.public_subnets, *unrouted]
