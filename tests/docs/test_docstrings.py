"""What an editor shows on hover."""

import ast
import inspect
import re
from itertools import pairwise

import pytest

import votinova_cdk
import votinova_receiver
from votinova_receiver import testing

PUBLIC = [
    getattr(module, name)
    for module in (votinova_receiver, testing, votinova_cdk)
    for name in module.__all__
]


def undescribed_arguments(function, doc):
    arguments = function.args
    names = [each.arg for each in (*arguments.args, *arguments.kwonlyargs)]
    return [it for it in names if it not in ("self", "cls") and not re.search(rf"\b{it}: ", doc)]


@pytest.mark.parametrize("thing", PUBLIC, ids=lambda thing: thing.__name__)
def test_each_public_name_and_argument_is_described(thing):
    [node] = ast.parse(inspect.getsource(thing)).body
    doc = ast.get_docstring(node)
    assert doc
    if isinstance(node, ast.FunctionDef):
        assert undescribed_arguments(node, doc) == []
        return
    for member, after in pairwise([*node.body, None]):
        if isinstance(member, ast.AnnAssign) and member.target.id != "_":
            assert isinstance(after, ast.Expr), member.target.id
        elif isinstance(member, ast.FunctionDef) and not member.name.startswith("_"):
            assert ast.get_docstring(member), member.name
            assert undescribed_arguments(member, ast.get_docstring(member)) == [], member.name
        elif isinstance(member, ast.FunctionDef) and member.name == "__init__":
            made_by_us = thing is votinova_cdk.Subscription
            assert made_by_us or undescribed_arguments(member, doc) == []
