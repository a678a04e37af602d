"""Checks of the constructs' properties. A failed check stops the synth and names the property."""

import re
from enum import Enum
from typing import cast

from aws_cdk import ArnFormat, CfnRule, Fn, IResource, Stack, Token
from constructs import Construct

from votinova_receiver import VotinovaError

EMAIL = r"[^@\s,]+@[^@\s,]+\.[^@\s,]+"
# For each kind of resource: the construct's ARN attribute, and the CDK method that imports an
# existing resource.
_KINDS = {
    "bus": ("event_bus_arn", "events.EventBus.from_event_bus_name"),
    "table": ("table_arn", "dynamodb.Table.from_table_name"),
    "secret": ("secret_arn", "secretsmanager.Secret.from_secret_complete_arn"),
    "topic": ("topic_arn", "sns.Topic.from_topic_arn"),
    "key": ("key_arn", "kms.Key.from_key_arn"),
    "certificate": ("certificate_arn", "acm.Certificate.from_certificate_arn"),
}


class ConfigurationError(VotinovaError, ValueError):
    """A property or a CDK context value is invalid. The message says what to pass instead."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise ConfigurationError(message)


def require_whole(name: str, value: object, least: int, most: int, *, token: bool = False) -> None:
    """Require a whole number from `least` to `most`. `token=True` also allows a CDK token."""
    if not _is_allowed_token(name, value, token):
        require(
            type(value) is int and least <= value <= most,
            f"{name} must be a whole number from {least} to {most:,}, not {value!r}.",
        )


def require_text(
    name: str, value: object, pattern: str, meaning: str, *, token: bool = False
) -> None:
    if not _is_allowed_token(name, value, token):
        require(
            isinstance(value, str) and re.fullmatch(pattern, value),
            f"{name} must be {meaning}, not {value!r}.",
        )


def require_choice(name: str, value: object, *, but: Enum) -> None:
    kind = type(but)
    message = f"{name} must be a {kind.__name__} other than {but.name}."
    require(isinstance(value, kind) and value != but, message)


def _is_allowed_token(name: str, value: object, allowed: bool) -> bool:
    is_token = isinstance(value, str | float) and Token.is_unresolved(value)
    require(
        allowed or not is_token,
        f"{name} must be known at synth, so it can't be a token such as a parameter's value.",
    )
    return is_token


def require_resource(scope: Construct, name: str, resource: object, kind: str) -> None:
    """If a resource is given, check its kind, and that it is in the stack's account and region."""
    if resource is None:
        return
    attribute, importer = _KINDS[kind]
    require(
        hasattr(resource, attribute),
        f"{name} must be a {kind} construct, not {_describe(resource)}. To use an existing "
        f"{kind}, pass {importer}(scope, id, ...).",
    )
    # CDK may assume that an imported resource is in the stack's region, so check the ARN too.
    stack = Stack.of(scope)
    message = f"{name} must be in the stack's account and region."
    arn = stack.split_arn(getattr(resource, attribute), ArnFormat.NO_RESOURCE_NAME)
    require(not is_elsewhere(cast(IResource, resource), stack), message)
    for part, in_arn, in_stack in (
        ("Region", arn.region, stack.region),
        ("Account", arn.account, stack.account),
    ):
        if in_arn and not Token.is_unresolved(in_arn):
            require(not differ(in_arn, in_stack), message)
            # The stack's account or region is unknown until deploy, so let CloudFormation do the
            # comparison.
            if Token.is_unresolved(in_stack):
                rule = CfnRule(scope, f"{kind}-{part}")
                rule.add_assertion(Fn.condition_equals(in_stack, in_arn), message)


def _describe(value: object) -> str:
    return repr(value) if isinstance(value, str) else type(value).__name__


def differ(one: str, other: str) -> bool:
    """Return whether two accounts, or two regions, are known at synth to be different."""
    return one != other and not Token.is_unresolved(one) and not Token.is_unresolved(other)


def are_apart(one: Stack, other: Stack) -> bool:
    """Return whether two stacks are known at synth to deploy to different accounts or regions."""
    return differ(one.account, other.account) or differ(one.region, other.region)


def is_elsewhere(resource: IResource, stack: Stack) -> bool:
    return differ(resource.env.account, stack.account) or differ(resource.env.region, stack.region)
