"""Sets up delivery from a rule to each kind of target, including an HTTPS endpoint."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple, cast

from aws_cdk import Resource, Stack, Token
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as cdk_targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_stepfunctions as sfn
from constructs import Construct

from votinova_receiver.bus import envelope

from ..keys import admit_eventbridge, allow_writing_role, bus_in_app
from ..policy import allow
from ..validation import (
    ConfigurationError,
    differ,
    is_elsewhere,
    require,
    require_text,
    require_whole,
)

_CREDENTIALS = ("password", "apiKeyValue", "clientSecret")
# The IAM action that delivers to each kind of target.
_ACTIONS = {
    "function": "lambda:InvokeFunction",
    "queue": "sqs:SendMessage",
    "topic": "sns:Publish",
    "state_machine": "states:StartExecution",
    "event_bus": "events:PutEvents",
    "api_destination": "events:InvokeApiDestination",
}


@dataclass(frozen=True)
class HttpsEndpoint:
    """A target that posts each EventBridge event, as JSON, to a URL of yours.

    Each request has an `Idempotency-Key` header, by which your backend can recognise a duplicate.
    The backend must answer with a 2xx within 5 seconds, even for a duplicate.
    """

    url: str
    """The URL to post to. It must start with `https://`."""
    _: KW_ONLY
    authorization: events.Authorization
    """The credentials: an API key, basic authentication or OAuth. Pass secrets as references, such
    as `SecretValue.secrets_manager(...)`. A plain-text secret fails the synth."""
    rate_limit: int | None = None
    """The maximum number of requests per second. EventBridge delays events above the limit, for up
    to 24 hours. Default: 300, which is AWS's default."""


def make_api_destination(
    scope: Construct, endpoint: HttpsEndpoint, description: str
) -> events.ApiDestination:
    _validate(endpoint)
    connection = events.Connection(
        scope, "Connection", authorization=endpoint.authorization, description=description
    )
    defined = cast(events.CfnConnection, connection.node.children[0])
    require(
        not _has_plain_credential(Stack.of(scope).resolve(defined.auth_parameters)),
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
    # The next two error messages leave the URL out, since it may hold a password.
    require(
        url.startswith("https://") or (Token.is_unresolved(url) and "://" not in url),
        "The HttpsEndpoint's url must start with https://. EventBridge supports only HTTPS.",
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


def _has_plain_credential(value: Any) -> bool:
    """Return whether a connection's parameters hold a credential as plain text."""
    if isinstance(value, dict):
        names = (*_CREDENTIALS, "value") if value.get("isValueSecret") else _CREDENTIALS
        for name in names:
            credential = value.get(name)
            if isinstance(credential, str) and "{{resolve:" not in credential:
                return True
        return any(_has_plain_credential(child) for child in value.values())
    return isinstance(value, list) and any(_has_plain_credential(child) for child in value)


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


def is_rule_target(target: object) -> bool:
    """Return whether the target is a CDK `IRuleTarget`, which sets up its own delivery."""
    return hasattr(target, "bind") and not hasattr(target, "node")


def _kind(target: Any, stack: Stack) -> str:
    """Return the target's kind, such as "queue". Fail if the target isn't supported."""
    kind = next((kind for kind in _ACTIONS if hasattr(target, f"{kind}_arn")), None)
    if kind is None:
        raise ConfigurationError(
            "target must be a Lambda function, queue, topic, state machine, event bus, "
            "HttpsEndpoint(url, authorization=...), API destination or a target from "
            f"aws_events_targets, not {type(target).__name__}."
        )
    name = target.node.id
    fix = "so it can't be a target. Subscribe an event bus there instead, and forward the events."
    if kind != "event_bus":
        require(not differ(target.env.region, stack.region), f"{name} is in another region, {fix}")
    if kind in ("state_machine", "api_destination"):
        require(not is_elsewhere(target, stack), f"{name} is in another account, {fix}")
    require(not (kind == "topic" and target.fifo), "EventBridge can't publish to a FIFO topic.")
    queue = target.node.default_child
    if isinstance(queue, sqs.CfnQueue) and target.fifo:
        message = "A FIFO queue needs content_based_deduplication=True to receive events."
        require(queue.content_based_deduplication, message)
    return kind


class TargetSetup(NamedTuple):
    config: events.RuleTargetConfig
    resource: Any  # the construct that receives the events, or None if it is unknown
    is_https: bool
    takes_retry_policy: bool  # False for an event bus, which can't have a custom retry policy


def to_resource(scope: Construct, name: str, target: Any) -> TargetSetup:
    kind = _kind(target, Stack.of(scope))
    arn = getattr(target, f"{kind}_arn")
    is_https = kind == "api_destination"
    # Grant access through an IAM role, not a resource policy. CDK can't edit an imported target's
    # policy, and adding a policy to an SNS topic would replace the topic's default policy.
    role = iam.Role(scope, "Role", assumed_by=iam.ServicePrincipal("events.amazonaws.com"))
    # An API destination's ARN has two forms. The role's policy must allow both.
    other_arn = getattr(target, "api_destination_arn_for_policy", None)
    allow(role, [_ACTIONS[kind]], *filter(None, [arn, other_arn]))
    allow_writing_role(scope, role, target)
    is_fifo = kind == "queue" and target.fifo
    group = events.CfnRule.SqsParametersProperty(message_group_id=name) if is_fifo else None
    config = events.RuleTargetConfig(arn=arn, role=role, sqs_parameters=group)
    return TargetSetup(config, target, is_https, kind != "event_bus")


def to_rule_target(rule: events.Rule, target: events.IRuleTarget) -> TargetSetup:
    config = target.bind(rule, "Target0")
    resource = config.target_resource
    stack = Stack.of(rule)
    require(
        not config.dead_letter_config,
        "The target has its own dead_letter_queue. Remove that argument. The subscription "
        "creates a dead-letter queue, and the alarm and the CLI watch only that queue.",
    )
    if resource is not None:
        require(
            not (hasattr(resource, "env") and is_elsewhere(cast(Resource, resource), stack)),
            "The target is in another account or region, so its aws_events_targets wrapper can't "
            "take a dead-letter queue. Remove the wrapper. Pass the bus, queue, topic or "
            "function itself as the target.",
        )
        home = Stack.of(resource)
        require(
            home is stack or not Resource.is_owned_resource(resource),
            f"The target is in the stack {home.node.id}, so its rule has to go there too. "
            "Pass that stack as scope=.",
        )
    if config.role:
        is_bus = isinstance(target, cdk_targets.EventBus)
        destination = bus_in_app(rule, config.arn) if is_bus else resource
        allow_writing_role(rule, config.role, destination)
    else:
        admit_eventbridge(rule, resource)
    is_https = isinstance(target, cdk_targets.ApiDestination)
    return TargetSetup(config, resource, is_https, not isinstance(target, cdk_targets.EventBus))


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
    function = getattr(target, "lambda_", target)  # the function behind an alias or a version
    defined = getattr(getattr(function, "permissions_node", None), "default_child", None)
    if not getattr(defined, "durable_config", None):
        return
    is_alias_or_version = function is not target
    require(
        is_alias_or_version and not catches_errors,
        "The target is a durable function. (1) Subscribe an alias of it, because Lambda "
        "invokes a durable function only through an alias or a version. (2) Pass "
        "catch_function_errors=False, because a durable function can't have a failure "
        "destination. (3) Give the function its own dead_letter_queue.",
    )
