"""Turns a CDK stack into a plain template that takes parameters.

The constructs need names at synth. They get stand-ins, which are then swapped for parameters.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, cast

import aws_cdk as cdk
from aws_cdk import Fn, Stack
from aws_cdk import aws_iam as iam
from constructs import IConstruct

Json = dict[str, Any]

_NO_BOUNDARY = "no-permissions-boundary"
BOUNDARY = {
    "description": "Optional: the ARN of a permissions boundary for this stack's roles",
    # Not empty, which the CDK's validator refuses in `CfnInclude`, whatever the condition.
    "default": _NO_BOUNDARY,
    "allowed_pattern": rf"arn:[\w-]+:iam::\w+:policy/\S+|{_NO_BOUNDARY}",
    "constraint_description": f"must be a policy's ARN, or {_NO_BOUNDARY}",
}


def optional(description: str, pattern: str, meaning: str) -> Json:
    """A construct can't check a parameter's value, so each checks its own."""
    checks = {"allowed_pattern": f"({pattern})?", "constraint_description": f"must be {meaning}"}
    return {"description": f"Optional: {description}", "default": ""} | checks


def synthesise(stack: Stack, parameters: Mapping[str, Json], *conditions: str) -> Json:
    """Each parameter in `conditions` gets one, `HasX`, that holds unless it has its default."""
    for name, settings in parameters.items():
        cdk.CfnParameter(stack, name, **settings)
    for name in (*conditions, "PermissionsBoundary"):
        is_default = Fn.condition_equals(Fn.ref(name), parameters[name]["default"])
        cdk.CfnCondition(stack, f"Has{name}", expression=Fn.condition_not(is_default))
    boundary = Fn.condition_if(
        "HasPermissionsBoundary", Fn.ref("PermissionsBoundary"), cdk.Aws.NO_VALUE
    )
    for construct in stack.node.find_all():
        if isinstance(construct, iam.CfnRole):
            construct.permissions_boundary = boundary.to_string()
    reasons = dict.fromkeys(("W2001", "W8001"), "It is used only after the synth.")
    for rule, reason in (reasons | {"W2509": "SecretArn names a secret, and holds none."}).items():
        cdk.Validations.of(stack).acknowledge(
            cdk.Acknowledgment(id=f"CloudFormation-Validate::{rule}", reason=reason)
        )
    path = Path(cast(cdk.App, stack.node.root).synth().directory, stack.template_file)
    return cast(Json, json.loads(path.read_text(encoding="utf-8")))


def id_of(construct: IConstruct) -> str:
    resource = cast(cdk.CfnResource, construct.node.default_child or construct)
    return Stack.of(construct).get_logical_id(resource)


def given_or(parameter: str, otherwise: object, given: object = None) -> Json:
    return {"Fn::If": [f"Has{parameter}", given or {"Ref": parameter}, otherwise]}


def unless_given(template: Json, id: str, parameter: str, *references: tuple[Json, Any]) -> Json:
    """Make the resource `id` only if the parameter names no existing one.

    Each of `references` pairs a reference to the new resource with the same for the existing one.
    None stands for the parameter's own value.
    """
    template["Conditions"][f"No{parameter}"] = {"Fn::Not": [{"Condition": f"Has{parameter}"}]}
    template["Resources"][id]["Condition"] = f"No{parameter}"

    def change(value: Any) -> Any:
        return next((given_or(parameter, it, then) for it, then in references if it == value), None)

    return cast(Json, _changed(template, change))


def replace(template: Json, old: Json, new: Json) -> Json:
    return cast(Json, _changed(template, lambda value: new if value == old else None))


def swap(template: Any, stand_ins: Mapping[str, Any]) -> Any:
    """Replace each stand-in, wherever a string holds it, by a parameter or an expression."""

    def change(value: Any) -> Any:
        match value:
            case str() if any(each in value for each in stand_ins):
                return substitute([value])
            # A Join of many parts is far shorter as one Sub, and a direct upload has a limit.
            case {"Fn::Join": ["", parts]} if len(parts) > 4:
                return substitute(parts)
        return None

    def substitute(parts: list[Any]) -> Json:
        text, variables = "", Json()
        for part in parts:
            if isinstance(part, str):
                text += part.replace("${", "${!")
            elif "Ref" in part:
                text += f"${{{part['Ref']}}}"
            else:
                name = f"V{len(variables)}"
                variables[name] = swap(part, stand_ins)
                text += f"${{{name}}}"
        for stand_in, meant in stand_ins.items():
            name = meant if isinstance(meant, str) else f"V{len(variables)}"
            if stand_in in text and name is not meant:
                variables[name] = meant
            text = text.replace(stand_in, f"${{{name}}}")
        return {"Fn::Sub": [text, variables] if variables else text}

    return _changed(template, change)


def _changed(value: Any, change: Callable[[Any], Any]) -> Any:
    if (new := change(value)) is not None:
        return new
    if isinstance(value, dict):
        return {name: _changed(each, change) for name, each in value.items()}
    return [_changed(each, change) for each in value] if isinstance(value, list) else value
