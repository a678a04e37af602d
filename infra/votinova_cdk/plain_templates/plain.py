"""Turns a CDK stack into a plain CloudFormation template that takes parameters.

The constructs need resource names at synth, but parameters have no values until deploy. So:

1. The stack is synthesised with placeholder names, called stand-ins.
2. `swap` replaces each stand-in with a reference to a parameter.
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
    # The default can't be empty: CDK's CfnInclude would reject the template.
    "default": _NO_BOUNDARY,
    "allowed_pattern": rf"arn:[\w-]+:iam::\w+:policy/\S+|{_NO_BOUNDARY}",
    "constraint_description": f"must be a policy's ARN, or {_NO_BOUNDARY}",
}


def optional(description: str, pattern: str, meaning: str) -> Json:
    """Return the settings of a template parameter that is either empty or matches `pattern`.

    CloudFormation must check the value, because the value is unknown at synth.
    """
    checks = {"allowed_pattern": f"({pattern})?", "constraint_description": f"must be {meaning}"}
    return {"description": f"Optional: {description}", "default": ""} | checks


def synthesise(stack: Stack, parameters: Mapping[str, Json], *conditions: str) -> Json:
    """Add the parameters to the stack, synthesise it, and return its template.

    `conditions` lists parameter names. For example, "Name" adds the condition `HasName`, which is
    true if the user changed the parameter Name from its default.
    """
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
    reasons = {
        "W2001": "References to the parameter are added after the synth.",
        "W8001": "The condition only looks unused: we edit the template after the synth to use it.",
        "W2509": "SecretArn is only the ARN of a secret, and not the secret's value.",
    }
    for rule, reason in reasons.items():
        cdk.Validations.of(stack).acknowledge(
            cdk.Acknowledgment(id=f"CloudFormation-Validate::{rule}", reason=reason)
        )
    path = Path(cast(cdk.App, stack.node.root).synth().directory, stack.template_file)
    return cast(Json, json.loads(path.read_text(encoding="utf-8")))


def id_of(construct: IConstruct) -> str:
    resource = cast(cdk.CfnResource, construct.node.default_child or construct)
    return Stack.of(construct).get_logical_id(resource)


def given_or(parameter: str, otherwise: object, given: object = None) -> Json:
    """Return an `Fn::If` that chooses `otherwise` when the user hasn't set `parameter`.

    When the parameter is set, the `Fn::If` chooses `given`, or by default the parameter's value.
    """
    return {"Fn::If": [f"Has{parameter}", given or {"Ref": parameter}, otherwise]}


def unless_given(template: Json, id: str, parameter: str, *references: tuple[Json, Any]) -> Json:
    """Create the resource `id` only if the user leaves `parameter` empty.

    Otherwise the template uses the user's existing resource. `references` says how to rewrite each
    reference to the resource. Each entry is a pair:

    - the reference as it is in the template, such as {"Ref": "Ledger"}
    - its replacement, or None to use the parameter's value
    """
    template["Conditions"][f"No{parameter}"] = {"Fn::Not": [{"Condition": f"Has{parameter}"}]}
    template["Resources"][id]["Condition"] = f"No{parameter}"

    def change(value: Any) -> Any:
        for to_new, to_existing in references:
            if value == to_new:
                return given_or(parameter, to_new, to_existing)
        return None

    return cast(Json, _changed(template, change))


def replace(template: Json, old: Json, new: Json) -> Json:
    return cast(Json, _changed(template, lambda value: new if value == old else None))


def swap(template: Any, stand_ins: Mapping[str, Any]) -> Any:
    """Replace placeholder names in every string of the template.

    `stand_ins` maps each placeholder to a parameter's name or to a CloudFormation expression.
    """

    def change(value: Any) -> Any:
        match value:
            case str() if any(stand_in in value for stand_in in stand_ins):
                return _as_sub([value], stand_ins)
            # A long Fn::Join is far shorter as an Fn::Sub, and the template has a size limit.
            case {"Fn::Join": ["", parts]} if len(parts) > 4:
                return _as_sub(parts, stand_ins)
        return None

    return _changed(template, change)


def _as_sub(parts: list[Any], stand_ins: Mapping[str, Any]) -> Json:
    """Join strings and expressions into one `Fn::Sub`.

    Each key of `stand_ins` that appears in the text becomes a variable of the `Fn::Sub`. For
    example, with {"StandInName": "Name"}, the text "StandInName-queue" becomes "${Name}-queue".
    """
    text = ""
    variables: Json = {}
    for part in parts:
        if isinstance(part, str):
            text += part.replace("${", "${!")
        elif "Ref" in part:
            text += f"${{{part['Ref']}}}"
        else:
            name = f"V{len(variables)}"
            variables[name] = swap(part, stand_ins)
            text += f"${{{name}}}"
    for stand_in, replacement in stand_ins.items():
        if stand_in not in text:
            continue
        if isinstance(replacement, str):
            name = replacement
        else:
            name = f"V{len(variables)}"
            variables[name] = replacement
        text = text.replace(stand_in, f"${{{name}}}")
    return {"Fn::Sub": [text, variables] if variables else text}


def _changed(value: Any, change: Callable[[Any], Any]) -> Any:
    """Return a copy of a JSON value in which `change` has been applied at every depth.

    `change` returns the replacement for a value, or None to keep the value and look inside it.
    """
    replacement = change(value)
    if replacement is not None:
        return replacement
    if isinstance(value, dict):
        return {name: _changed(child, change) for name, child in value.items()}
    if isinstance(value, list):
        return [_changed(child, change) for child in value]
    return value
