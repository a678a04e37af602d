"""Checks that stop a synth with the name of the property at fault."""

import re

from aws_cdk import IResource, Stack, Token

from votinova_receiver import VotinovaError


class ConfigurationError(VotinovaError, ValueError):
    """A property or a context value can't work."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise ConfigurationError(message)


def require_whole(name: str, value: object, least: int, most: int) -> None:
    require(
        type(value) is int and least <= value <= most,
        f"{name} must be a whole number from {least} to {most:,}, not {value!r}.",
    )


def require_text(name: str, value: object, pattern: str, meaning: str) -> None:
    require(
        isinstance(value, str) and re.fullmatch(pattern, value),
        f"{name} must be {meaning}, not {value!r}.",
    )


def differ(one: str, other: str) -> bool:
    """Whether two accounts or regions are known, at synth, to be different."""
    return one != other and not Token.is_unresolved(one) and not Token.is_unresolved(other)


def is_elsewhere(resource: IResource, stack: Stack) -> bool:
    return differ(resource.env.account, stack.account) or differ(resource.env.region, stack.region)
