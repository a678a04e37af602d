"""Works a plain template out for some parameters, as CloudFormation would."""

import re


def are_texts(parts):
    return isinstance(parts, list) and all(isinstance(part, str) for part in parts)


def evaluate(template, **given):
    """Without its conditions. References to resources stay, except in a metric's endpoint."""
    evaluator = Evaluator(template, given)
    made = {
        name: resource
        for name, resource in template.get("Resources", {}).items()
        if "Condition" not in resource or evaluator.holds(resource["Condition"])
    }
    return evaluator.work_out({"Resources": made, "Outputs": template.get("Outputs", {})})


class Evaluator:
    def __init__(self, template, given):
        self.template = template
        defaults = {
            name: parameter["Default"]
            for name, parameter in template["Parameters"].items()
            if "Default" in parameter
        }
        self.values = defaults | given

    def holds(self, condition):
        match condition:
            case str(name) | {"Condition": name}:
                return self.holds(self.template["Conditions"][name])
            case {"Fn::Not": [inner]}:
                return not self.holds(inner)
            case {"Fn::Equals": [left, right]}:
                return self.work_out(left) == self.work_out(right)

    def work_out(self, value):
        match value:
            case {"Fn::If": [name, then, otherwise]}:
                return self.work_out(then if self.holds(name) else otherwise)
            case {"Ref": name} if name in self.values:
                return self.values[name]
            case {"Name": "endpoint", "Value": {"Ref": bus}} if bus in self.template["Resources"]:
                bus_name = self.template["Resources"][bus]["Properties"]["Name"]
                return value | {"Value": self.work_out(bus_name)}
            case dict():
                return self.work_out_text_function_or_fields(value)
            case list():
                return [self.work_out(each) for each in value]
        return value

    def work_out_text_function_or_fields(self, value):
        """A function whose arguments aren't known before the deploy stays in the template."""
        match value:
            case {"Fn::Sub": [str(text), dict(variables)]}:
                return self.substitute(text, variables)
            case {"Fn::Sub": str(text)}:
                return self.substitute(text, {})
            case {"Fn::Split": [separator, text]} if isinstance(self.work_out(text), str):
                return self.work_out(text).split(separator)
            case {"Fn::Select": [index, parts]} if are_texts(self.work_out(parts)):
                return self.work_out(parts)[index]
            case {"Fn::Join": [glue, parts]} if are_texts(self.work_out(parts)):
                return glue.join(self.work_out(parts))
        return {name: self.work_out(field) for name, field in value.items()}

    def substitute(self, text, variables):
        known = self.values | {name: self.work_out(value) for name, value in variables.items()}
        return re.sub(r"\${([\w:]+)}", lambda found: str(known.get(found[1], found[0])), text)
