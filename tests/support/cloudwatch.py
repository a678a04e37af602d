"""Evaluates a template's alarms, by our reading of CloudWatch's documentation.

- An alarm looks further back than its periods. It takes the newest real data points that it finds
  there, and only if those are too few does its setting for missing data fill the rest.
- `ignore` keeps the state, and only a change of state notifies.
- `SUM` leaves out a metric that has no value in a period. Where only one operand has none, that
  may count as 0 or give no value, so `missing_is_zero` lets a test try both.
"""

import ast
import bisect
import functools
import operator
from collections import defaultdict

STATISTICS = {"Sum": sum, "Maximum": max, "Minimum": min, "SampleCount": len}
COMPARISONS = {
    "GreaterThanOrEqualToThreshold": operator.ge,
    "GreaterThanThreshold": operator.gt,
    "LessThanThreshold": operator.lt,
}
OPERATORS = {
    ast.Add: operator.add,
    ast.Mult: operator.mul,
    ast.Eq: operator.eq,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Lt: operator.lt,
    ast.And: lambda left, right: bool(left and right),
    ast.Or: lambda left, right: bool(left or right),
}


def identity(namespace, name, dimensions):
    return namespace, name, tuple(sorted((key, str(value)) for key, value in dimensions.items()))


class CloudWatch:
    def __init__(self, missing_is_zero=False):
        self.missing_is_zero = missing_is_zero
        self.has_lacked_an_operand = False  # if it hasn't, that setting has made no difference
        self.points, self.states, self.mails = defaultdict(list), {}, []

    def put(self, namespace, name, dimensions, value, at):
        bisect.insort(self.points[identity(namespace, name, dimensions)], (at, value))

    def log(self, line, at):
        """Take the metrics that a log line embeds."""
        at = line["_aws"]["Timestamp"] / 1000 if line["message"] == "request" else at
        for directive in line.get("_aws", {}).get("CloudWatchMetrics", ()):
            for names in directive["Dimensions"]:
                for metric in directive["Metrics"]:
                    dimensions, name = {key: line[key] for key in names}, metric["Name"]
                    self.put(directive["Namespace"], name, dimensions, line[name], at)

    def evaluate(self, alarms, now):
        """Evaluate each alarm once. Return the names of those that are firing."""
        before, self.states = self.states, {}  # an alarm that is left out has been deleted
        for alarm in alarms:
            name = alarm["AlarmName"]
            old, made_at = before.get(name, ("INSUFFICIENT_DATA", now))
            new = self._state(alarm, now, now - made_at) or old
            self.states[name] = new, made_at
            if new != old and alarm.get({"ALARM": "AlarmActions", "OK": "OKActions"}.get(new)):
                self.mails.append((name, new))
        return [name for name, (state, _) in self.states.items() if state == "ALARM"]

    def _state(self, alarm, now, age):
        """None keeps the state."""
        queries = alarm.get("Metrics") or [{"Id": "m", "MetricStat": _plain(alarm)}]
        [period] = {query["MetricStat"]["Period"] for query in queries if "MetricStat" in query}
        periods = alarm["EvaluationPeriods"]
        needed, reach = alarm.get("DatapointsToAlarm", periods), max(periods + 2, 360 // period)
        values = (self._value(queries, now - back * period, period) for back in range(reach))
        real = [value for value in values if value is not None][:periods]
        breaches = COMPARISONS[alarm["ComparisonOperator"]]
        breaching, missing = (
            sum(breaches(it, alarm["Threshold"]) for it in real),
            periods - len(real),
        )
        warm_up = alarm.get("WarmUpConfiguration", {}).get("WarmUpPeriodDurationInMinutes", 0)
        if missing and age < warm_up * 60:
            return None
        treatment = alarm.get("TreatMissingData", "missing")
        if breaching + missing * (treatment == "breaching") >= needed:
            return "ALARM"
        if treatment == "ignore" and breaching == len(real):
            return None
        return "INSUFFICIENT_DATA" if treatment == "missing" and not real else "OK"

    def _value(self, queries, end, period):
        named = {
            query["Id"]: self._statistic(query["MetricStat"], end - period, end)
            for query in queries
            if "MetricStat" in query
        }
        if not (expressions := [query["Expression"] for query in queries if "Expression" in query]):
            return named["m"]
        [expression] = expressions
        return self._math(_parsed(expression), named)

    def _math(self, node, named):
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return named[name]
            case ast.Call(ast.Name("SUM"), [ast.List(terms)]):
                real = [it for it in (self._math(term, named) for term in terms) if it is not None]
                return sum(real) if real else None
            case ast.Call(ast.Name("FILL"), [series, ast.Constant(0)]):
                return self._math(series, named) or 0
            case ast.Call(ast.Name("IF"), [condition, then, *otherwise]):
                holds = self._math(condition, named)
                chosen = [] if holds is None else [then] if holds else otherwise
                return self._math(chosen[0], named) if chosen else None
            case (
                ast.BinOp(left, sign, right)
                | ast.Compare(left, [sign], [right])
                | ast.BoolOp(sign, [left, right])
            ):
                values = [self._math(left, named), self._math(right, named)]
                has_scalar = any(isinstance(it, ast.Constant) for it in (left, right))
                if None in values:
                    if has_scalar or values == [None] * 2:
                        return None
                    self.has_lacked_an_operand = True
                    if not self.missing_is_zero:
                        return None
                return OPERATORS[type(sign)](*(value or 0 for value in values))
        raise NotImplementedError(ast.unparse(node))

    def _statistic(self, wanted, start, end):
        metric = wanted["Metric"]
        dimensions = {it["Name"]: it["Value"] for it in metric.get("Dimensions", ())}
        points = self.points[identity(metric["Namespace"], metric["MetricName"], dimensions)]
        first, last = (bisect.bisect(points, at, key=lambda it: it[0]) for at in (start, end))
        found = [value for _, value in points[first:last]]
        return STATISTICS[wanted["Stat"]](found) if found else None


@functools.cache
def _parsed(expression):
    return ast.parse(expression.replace(" AND ", " and ").replace(" OR ", " or "), mode="eval").body


def _plain(alarm):
    return {"Metric": alarm, "Period": alarm["Period"], "Stat": alarm["Statistic"]}
