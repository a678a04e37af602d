"""An HTTPS endpoint as a target, on an EventBridge API destination."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

from aws_cdk import Stack, Token
from aws_cdk import aws_events as events
from constructs import Construct

from ..validation import require, require_text, require_whole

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
