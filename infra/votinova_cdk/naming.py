"""Builds resource names that are known at synth, stable across deploys and unique in a region."""

import hashlib
import re

from aws_cdk import Stack
from aws_cdk import aws_logs as logs
from constructs import IConstruct


def path_name(construct: IConstruct, longest: int = 100) -> str:
    """Return the top-level stack's name and the construct's path, such as `MyStack-Webhooks`."""
    stack = top_stack(Stack.of(construct))
    name = f"{stack.stack_name}-{_path(stack, construct)}"
    return shorten(re.sub(r"[^A-Za-z0-9_-]", "-", name), longest)


def top_stack(stack: Stack) -> Stack:
    return top_stack(stack.nested_stack_parent) if stack.nested_stack_parent else stack


def place_beside(resource: IConstruct, suffix: str) -> tuple[Stack, str]:
    """Return a scope and an id for a new construct that belongs with `resource`.

    The scope is the resource's stack, because an imported resource can't be used as a scope.
    """
    stack = Stack.of(resource)
    return stack, f"{_path(stack, resource)}-{suffix}"


def _path(stack: Stack, construct: IConstruct) -> str:
    return "-".join(scope.node.id for scope in construct.node.scopes[len(stack.node.scopes) :])


def shorten(name: str, longest: int) -> str:
    """Cut a name to `longest` characters. A name that is cut ends in a hash, to stay unique."""
    if len(name) <= longest:
        return name
    return f"{name[: longest - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def plain_arn(log_group: logs.ILogGroup) -> str:
    """Return the log group's ARN without the trailing ":*", as log destinations require."""
    name = f"log-group:{log_group.log_group_name}"
    return Stack.of(log_group).format_arn(service="logs", resource=name)
