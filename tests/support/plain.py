"""Works a plain template out for some parameters, as CloudFormation would."""

import re


def evaluate(template, **given):
    """Without its conditions, and with each reference to a resource as it was."""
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
            case {"Fn::Sub": [str(text), dict(own)]}:
                known = values | {name: work_out(it) for name, it in own.items()}
                return re.sub(r"\${([\w:]+)}", lambda it: str(known.get(it[1], it[0])), text)
            case {"Fn::Select": [0, {"Fn::Split": [separator, text]}]}:
                return work_out(text).split(separator)[0]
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
