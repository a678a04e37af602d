"""Plain names, known at synth, that are the same on every deploy and unique in a region."""

import hashlib
import re

from aws_cdk import Stack
from constructs import IConstruct


def path_name(construct: IConstruct, longest: int = 100) -> str:
    """The name of the top stack, then the ids that lead from it to the construct."""
    stack = Stack.of(construct)
    while stack.nested_stack_parent:
        stack = stack.nested_stack_parent
    below = [scope.node.id for scope in construct.node.scopes[len(stack.node.scopes) :]]
    return shorten(re.sub(r"[^A-Za-z0-9_-]", "-", "-".join([stack.stack_name, *below])), longest)


def shorten(name: str, longest: int) -> str:
    if len(name) <= longest:
        return name
    return f"{name[: longest - 9]}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
