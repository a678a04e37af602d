"""Checks that stop a synth with the name of the property at fault."""

import re
from enum import Enum
from typing import cast

from aws_cdk import ArnFormat, CfnRule, Fn, IResource, Stack, Token
from constructs import Construct

from votinova_receiver import VotinovaError

EMAIL = r"[^@\s,]+@[^@\s,]+\.[^@\s,]+"
# For each kind of resource: the attribute that only it has, and how to import one.
_KINDS = {
    "bus": ("event_bus_arn", "events.EventBus.from_event_bus_name"),
    "table": ("table_arn", "dynamodb.Table.from_table_name"),
    "secret": ("secret_arn", "secretsmanager.Secret.from_secret_complete_arn"),
    "topic": ("topic_arn", "sns.Topic.from_topic_arn"),
    "key": ("key_arn", "kms.Key.from_key_arn"),
    "certificate": ("certificate_arn", "acm.Certificate.from_certificate_arn"),
}


class ConfigurationError(VotinovaError, ValueError):
    """A property or a context value can't work. The text names it, and says what to pass."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise ConfigurationError(message)


def require_whole(name: str, value: object, least: int, most: int, *, token: bool = False) -> None:
    """`token` lets a value through that is only passed on, for CloudFormation to check."""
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
    """Check that a property is None, or one of the `_KINDS` where the stack deploys."""
    if resource is None:
        return
    attribute, importer = _KINDS[kind]
    require(
        hasattr(resource, attribute),
        f"{name} must be a {kind} construct, not {_describe(resource)}. To use one that exists, "
        f"pass {importer}(scope, id, ...).",
    )
    # Some imports claim the stack's own region whatever their ARN says, so the ARN decides.
    stack, message = Stack.of(scope), f"{name} must be in the stack's account and region."
    arn = stack.split_arn(getattr(resource, attribute), ArnFormat.NO_RESOURCE_NAME)
    require(not is_elsewhere(cast(IResource, resource), stack), message)
    for part, theirs, ours in (
        ("Region", arn.region, stack.region),
        ("Account", arn.account, stack.account),
    ):
        if theirs and not Token.is_unresolved(theirs):
            require(not differ(theirs, ours), message)
            if Token.is_unresolved(ours):  # only the deploy can tell, before it changes anything
                rule = CfnRule(scope, f"{kind}-{part}")
                rule.add_assertion(Fn.condition_equals(ours, theirs), message)


def _describe(value: object) -> str:
    return repr(value) if isinstance(value, str) else type(value).__name__


def differ(one: str, other: str) -> bool:
    """Whether two accounts or regions are known, at synth, to be different."""
    return one != other and not Token.is_unresolved(one) and not Token.is_unresolved(other)


def are_apart(one: Stack, other: Stack) -> bool:
    """Whether two stacks are known, at synth, to go to different accounts or regions."""
    return differ(one.account, other.account) or differ(one.region, other.region)


def is_elsewhere(resource: IResource, stack: Stack) -> bool:
    return differ(resource.env.account, stack.account) or differ(resource.env.region, stack.region)
