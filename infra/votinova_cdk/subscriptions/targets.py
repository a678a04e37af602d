"""How a rule delivers to each kind of target, before retries and dead letters are added."""

from collections.abc import Iterator, Mapping
from dataclasses import KW_ONLY, dataclass
from enum import StrEnum
from typing import Any, NamedTuple, cast

from aws_cdk import Resource, Stack, Token
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as cdk_targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kinesisfirehose as firehose
from aws_cdk import aws_kms as kms
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_stepfunctions as sfn
from constructs import Construct

from votinova_receiver.bus import envelope

from ..policy import USE_KEY, allow, allow_keys
from ..validation import (
    ConfigurationError,
    differ,
    is_elsewhere,
    require,
    require_text,
    require_whole,
)

_CREDENTIALS = ("password", "apiKeyValue", "clientSecret")


@dataclass(frozen=True)
class HttpsEndpoint:
    """A target that posts each event, whole, to a URL of yours.

    The request has the header `Idempotency-Key`. Answer with a 2xx within 5 seconds, also for a
    key that you have seen.
    """

    url: str
    """Where to post. It must start with `https://`."""
    _: KW_ONLY
    authorization: events.Authorization
    """An API key, basic or OAuth credentials. Take each secret from `SecretValue.secrets_manager`
    or the like: one that would appear in the template fails the synth."""
    rate_limit: int | None = None
    """The most requests a second. Further events wait, for up to 24 hours. Default: AWS's, 300."""


def make_api_destination(
    scope: Construct, endpoint: HttpsEndpoint, description: str
) -> events.ApiDestination:
    _validate(endpoint)
    connection = events.Connection(
        scope, "Connection", authorization=endpoint.authorization, description=description
    )
    [cfn_connection] = connection.node.children
    assert isinstance(cfn_connection, events.CfnConnection)
    require(
        not any(_plain_credentials(Stack.of(scope).resolve(cfn_connection.auth_parameters))),
        "The HttpsEndpoint's credential would appear in the template. Store it in Secrets Manager, "
        'and pass SecretValue.secrets_manager("its-name").',
    )
    return events.ApiDestination(
        scope,
        "ApiDestination",
        connection=connection,
        endpoint=endpoint.url,
        http_method=events.HttpMethod.POST,
        rate_limit_per_second=endpoint.rate_limit,
        description=description,
    )


def _validate(endpoint: HttpsEndpoint) -> None:
    url = endpoint.url
    require(isinstance(url, str), "The HttpsEndpoint's url must be a string.")
    # The URL is not quoted in these errors, since it may hold a password.
    require(
        url.startswith("https://") or (Token.is_unresolved(url) and "://" not in url),
        "The HttpsEndpoint's url must start with https://. EventBridge calls no other.",
    )
    require(
        "@" not in url.removeprefix("https://").partition("/")[0],
        "The HttpsEndpoint's url holds a credential. Use events.Authorization.basic instead.",
    )
    meaning = "a host and a path, without a space or a *"
    require_text("The HttpsEndpoint's url", url, r"https://[^\s*/?#]+[^\s*]*", meaning, token=True)
    require(
        isinstance(endpoint.authorization, events.Authorization),
        "authorization must be an events.Authorization, such as events.Authorization.api_key(...).",
    )
    if endpoint.rate_limit is not None:
        require_whole("rate_limit", endpoint.rate_limit, 1, 100_000, token=True)


def _plain_credentials(value: Any) -> Iterator[bool]:
    """For each credential in a connection's parameters, whether it is written out."""
    if isinstance(value, list):
        for each in value:
            yield from _plain_credentials(each)
    elif isinstance(value, dict):
        for name, each in value.items():
            secret = name in _CREDENTIALS or (name == "value" and value.get("isValueSecret"))
            if secret and isinstance(each, str):
                yield "{{resolve:" not in each
            yield from _plain_credentials(each)


Target = (
    lambda_.IFunction
    | sqs.IQueue
    | sns.ITopic
    | sfn.IStateMachine
    | events.IEventBus
    | HttpsEndpoint
    | events.IApiDestination
    | events.IRuleTarget
)


class Kind(StrEnum):
    FUNCTION = "function"
    QUEUE = "queue"
    TOPIC = "topic"
    STATE_MACHINE = "state machine"
    BUS = "bus"
    API_DESTINATION = "API destination"


class Destination(NamedTuple):
    kind: Kind
    arn: str
    action: str
    key: kms.IKey | None = None
    is_fifo: bool = False
    policy_arn: str | None = None  # if IAM knows it by another ARN too


def is_rule_target(target: object) -> bool:
    """Whether it is one of CDK's `IRuleTarget`s, which says itself how to deliver to it."""
    return hasattr(target, "bind") and not hasattr(target, "node")


def describe(target: Any, stack: Stack) -> Destination:
    destination = _describe(target)
    kind = destination.kind
    require(
        kind is Kind.BUS or not differ(target.env.region, stack.region),
        f"The {kind} is in another region, so it can't be a target. Subscribe a bus there.",
    )
    require(
        kind not in (Kind.STATE_MACHINE, Kind.API_DESTINATION) or not is_elsewhere(target, stack),
        f"The {kind} is in another account, so it can't be a target. Subscribe a bus there.",
    )
    require(
        kind is not Kind.TOPIC or not destination.is_fifo,
        "EventBridge can't publish to a FIFO topic.",
    )
    return destination


def _describe(target: Any) -> Destination:
    # An imported resource is no instance of its class, so its attributes have to tell.
    if hasattr(target, "function_arn"):
        return Destination(Kind.FUNCTION, target.function_arn, "lambda:InvokeFunction")
    if hasattr(target, "queue_arn"):
        cfn_queue = target.node.default_child
        require(
            not (target.fifo and isinstance(cfn_queue, sqs.CfnQueue))
            or cfn_queue.content_based_deduplication,
            "A FIFO queue needs content_based_deduplication=True to take events.",
        )
        key = target.encryption_master_key
        return Destination(Kind.QUEUE, target.queue_arn, "sqs:SendMessage", key, target.fifo)
    if hasattr(target, "topic_arn"):
        return Destination(
            Kind.TOPIC, target.topic_arn, "sns:Publish", target.master_key, target.fifo
        )
    if hasattr(target, "state_machine_arn"):
        return Destination(Kind.STATE_MACHINE, target.state_machine_arn, "states:StartExecution")
    if hasattr(target, "event_bus_arn"):
        return Destination(Kind.BUS, target.event_bus_arn, "events:PutEvents")
    if hasattr(target, "api_destination_arn"):
        return Destination(
            Kind.API_DESTINATION,
            target.api_destination_arn,
            "events:InvokeApiDestination",
            policy_arn=target.api_destination_arn_for_policy,
        )
    hint = (
        " For a URL, pass HttpsEndpoint(url, authorization=...)." if isinstance(target, str) else ""
    )
    raise ConfigurationError(
        "target must be a Lambda function, queue, topic, state machine, event bus, HttpsEndpoint, "
        f"API destination or a target from aws_events_targets, not {type(target).__name__}.{hint}"
    )


class TargetSetup(NamedTuple):
    config: events.RuleTargetConfig
    resource: Any  # what receives the events, if that is known
    is_https: bool
    takes_retry_policy: bool  # EventBridge refuses one for a bus, and applies its default


def to_resource(scope: Construct, name: str, target: Any) -> TargetSetup:
    destination = describe(target, Stack.of(scope))
    # A role, not a policy on the target: CDK can't edit an imported or foreign target's policy,
    # and a new topic policy would replace the default one.
    role = iam.Role(scope, "Role", assumed_by=iam.ServicePrincipal("events.amazonaws.com"))
    allow(role, [destination.action], *filter(None, [destination.arn, destination.policy_arn]))
    allow_keys(role, destination.key)
    _allow_its_own_key(role, target)
    group = events.CfnRule.SqsParametersProperty(message_group_id=name)
    config = events.RuleTargetConfig(
        arn=destination.arn, role=role, sqs_parameters=group if destination.is_fifo else None
    )
    return TargetSetup(
        config, target, destination.kind is Kind.API_DESTINATION, destination.kind is not Kind.BUS
    )


def to_rule_target(rule: events.Rule, target: events.IRuleTarget) -> TargetSetup:
    config = target.bind(rule, "Target0")
    resource, stack = config.target_resource, Stack.of(rule)
    require(
        not config.dead_letter_config,
        "The target has its own dead_letter_queue, so it can't take the subscription's, which the "
        "alarm, `status` and `redrive` use. Leave that argument out.",
    )
    if resource is not None:
        require(
            not (hasattr(resource, "env") and is_elsewhere(cast(Resource, resource), stack)),
            "A target from aws_events_targets that is in another account or region can't take a "
            "dead-letter queue here. Pass the bus, queue, topic or function itself as the target.",
        )
        home = Stack.of(resource)
        require(
            home is stack or not Resource.is_owned_resource(resource),
            f"The target is in the stack {home.node.id}, so its rule has to go there too. "
            "Pass that stack as scope=.",
        )
    if config.role:
        _allow_its_own_key(config.role, resource)
    is_https = isinstance(target, cdk_targets.ApiDestination)
    return TargetSetup(config, resource, is_https, not isinstance(target, cdk_targets.EventBus))


def _allow_its_own_key(role: iam.IRole, resource: Any) -> None:
    """A delivery stream or a bus doesn't tell its customer key, and CDK grants none for it."""
    arn, defined = None, resource and (resource.node.default_child or resource)
    if isinstance(defined, firehose.CfnDeliveryStream):
        arn = getattr(defined.delivery_stream_encryption_configuration_input, "key_arn", None)
    elif isinstance(defined, events.CfnEventBus):
        arn = defined.kms_key_identifier
    if arn:
        stack = Stack.of(role)
        if "arn" not in str(stack.resolve(arn)).lower():  # a bus also takes a key's bare id
            arn = stack.format_arn(service="kms", resource="key", resource_name=arn)
        allow(role, USE_KEY, arn)


def with_idempotency_key(
    given: events.CfnRule.HttpParametersProperty | None,
) -> events.CfnRule.HttpParametersProperty:
    given = given or events.CfnRule.HttpParametersProperty()
    headers = given.header_parameters if isinstance(given.header_parameters, Mapping) else {}
    return events.CfnRule.HttpParametersProperty(
        header_parameters={envelope.KEY_HEADER: envelope.KEY_PATH, **headers},
        path_parameter_values=given.path_parameter_values,
        query_string_parameters=given.query_string_parameters,
    )


def refuse_durable(target: Any, catches_errors: bool) -> None:
    function = getattr(target, "lambda_", target)  # that of an alias or a version
    defined = getattr(getattr(function, "permissions_node", None), "default_child", None)
    require(
        not getattr(defined, "durable_config", None) or not (function is target or catches_errors),
        "A durable function refuses an unqualified ARN, and takes no failure destination. "
        "Subscribe an alias of it with catch_function_errors=False, and give the function "
        "a dead_letter_queue of its own.",
    )
