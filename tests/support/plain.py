"""Works a plain template out for some parameters, as CloudFormation would."""

import re


def are_texts(parts):
    return isinstance(parts, list) and all(isinstance(part, str) for part in parts)


def evaluate(template, **given):
    """Without its conditions. References to resources stay, except in a metric's endpoint."""
    values = {name: it["Default"] for name, it in template["Parameters"].items() if "Default" in it}
    values |= given

    def holds(condition):
        match condition:
            case str(name) | {"Condition": name}:
                return holds(template["Conditions"][name])
            case {"Fn::Not": [inner]}:
                return not holds(inner)
            case {"Fn::Equals": [left, right]}:
                return work_out(left) == work_out(right)

    def work_out(value):
        match value:
            case {"Fn::If": [name, then, otherwise]}:
                return work_out(then if holds(name) else otherwise)
            case {"Ref": name} if name in values:
                return values[name]
            case {"Name": "endpoint", "Value": {"Ref": bus}} if bus in template["Resources"]:
                return value | {"Value": work_out(template["Resources"][bus]["Properties"]["Name"])}
            case {"Fn::Sub": [str(text), dict(own)]}:
                known = values | {name: work_out(it) for name, it in own.items()}
                return re.sub(r"\${([\w:]+)}", lambda it: str(known.get(it[1], it[0])), text)
            case {"Fn::Split": [separator, text]} if isinstance(work_out(text), str):
                return work_out(text).split(separator)
            case {"Fn::Select": [index, parts]} if are_texts(work_out(parts)):
                return work_out(parts)[index]
            case {"Fn::Join": [glue, parts]} if are_texts(work_out(parts)):
                return glue.join(work_out(parts))
            case {"Fn::Sub": str(text)}:
                return work_out({"Fn::Sub": [text, {}]})
            case dict():
                return {name: work_out(each) for name, each in value.items()}
            case list():
                return list(map(work_out, value))
        return value

    made = {
        name: each
        for name, each in template.get("Resources", {}).items()
        if "Condition" not in each or holds(each["Condition"])
    }
    return work_out({"Resources": made, "Outputs": template.get("Outputs", {})})
