"""Gives a function the consumer API: the layer, and a table to remember what it has done."""

import hashlib
import json
import re
from typing import Any

from aws_cdk import Aspects, RemovalPolicy, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_ssm as ssm
from constructs import Construct

from votinova_receiver.consumer import environment, records
from votinova_receiver.names import ConsumerParameter

from ..policy import acknowledge_nag, allow, allow_keys
from ..resources import asset
from ..validation import require, require_whole
from .mappings import ReportingQueues
from .network import warn_if_cut_off

_LAYER, TABLE_ID = "VotinovaConsumerApi", "VotinovaIdempotency"
_ACTIONS = ["dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:UpdateItem"]


def equip(
    function: lambda_.Function, subscription: str, retention_days: int, key: kms.IKey | None
) -> dynamodb.Table:
    require(
        isinstance(function, lambda_.Function),
        "The consumer API needs a Function of this app. For one behind a queue, a topic or an "
        "alias, call add_consumer_api(function) on the subscription.",
    )
    require_whole("With the consumer API, retention_days", retention_days, 7, 3650)
    runtime = function.runtime.name
    is_image = runtime == lambda_.Runtime.FROM_IMAGE.name
    require(
        is_image or re.fullmatch(r"python3\.(1[1-9]|[2-9]\d)", runtime),
        f"The consumer API needs Python 3.11 or later, or a container image, not {runtime}.",
    )
    table = function.node.try_find_child(TABLE_ID)
    if not isinstance(table, IdempotencyTable):
        table = IdempotencyTable(function, TABLE_ID, key)
        allow(function, _ACTIONS, table.table_arn)
        allow_keys(function, key, actions=["kms:Decrypt"])
        warn_if_cut_off(function)
        Aspects.of(function).add(ReportingQueues())
        if not is_image:  # which takes no layer, and bundles the package itself
            function.add_layers(_layer(Stack.of(function)))
            # Without a feature flag, CDK publishes no new version for a new layer.
            function.invalidate_version_based_on(asset.digest())
        function.add_environment(environment.TABLE_VARIABLE, table.table_name)
        function.add_environment(environment.OWNER_VARIABLE, table.table_name)
        function.add_environment(environment.SUBSCRIPTION_VARIABLE, subscription)
    table.subscriptions.add(subscription)
    function.add_environment(
        environment.SUBSCRIPTIONS_VARIABLE, ",".join(sorted(table.subscriptions))
    )
    table.retention_days = max(table.retention_days, retention_days)
    function.add_environment(environment.RETENTION_VARIABLE, str(table.retention_days))
    return table


class IdempotencyTable(dynamodb.Table):
    retention_days = 0  # the longest among the receivers that feed the function

    def __init__(self, scope: Construct, id: str, key: kms.IKey | None) -> None:
        super().__init__(
            scope,
            id,
            partition_key=dynamodb.Attribute(
                name=records.KEY_ATTRIBUTE, type=dynamodb.AttributeType.STRING
            ),
            time_to_live_attribute=records.TTL_ATTRIBUTE,
            billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
            encryption_key=key,
            removal_policy=RemovalPolicy.DESTROY,
        )
        self.subscriptions: set[str] = set()
        acknowledge_nag(
            self, "DDB3", "It holds only expiring records, and copies of the ledger's bodies."
        )


def _layer(stack: Stack) -> lambda_.LayerVersion:
    found = stack.node.try_find_child(_LAYER)
    if isinstance(found, lambda_.LayerVersion):
        return found
    description = "votinova_receiver and Powertools"
    return lambda_.LayerVersion(stack, _LAYER, code=asset.layer_code(), description=description)


def announce_consumer(
    subscription: Construct,
    receiver_name: str,
    name: str,
    function: lambda_.Function,
    table: dynamodb.Table,
    pattern: dict[str, Any],
) -> None:
    """Tell the command line which table has a subscription's records.

    The parameter goes in the function's stack. Any other would have to import the table's name,
    which could close a cycle.
    """
    # The suffix keeps the name free while a subscription moves from one stack to another.
    suffix = function.node.addr[-8:] + subscription.node.addr[-8:]
    takes = hashlib.sha256(json.dumps(Stack.of(function).resolve(pattern)).encode()).hexdigest()[:8]
    parameter = ConsumerParameter(name, table.table_name, function.function_name)
    ssm.StringParameter(
        function,
        f"VotinovaConsumer-{subscription.node.addr[-8:]}",
        parameter_name=parameter.name(receiver_name, suffix),
        description="A consumer of a Votinova receiver, for the votinova-receiver command",
        string_value=parameter.value(takes),
    )
