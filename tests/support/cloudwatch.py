"""Evaluates a template's alarms, by our reading of CloudWatch's documentation.

- An alarm looks further back than its periods. It takes the newest real data points that it finds
  there, and only if those are too few does its setting for missing data fill the rest.
- `ignore` keeps the state, and only a change of state notifies.
- Metric math gives no value for a period in which an operand has none, but `SUM` leaves those out.
"""

import operator
import re
from collections import defaultdict

STATISTICS = {"Sum": sum, "Maximum": max, "Minimum": min, "SampleCount": len}
COMPARISONS = {
    "GreaterThanOrEqualToThreshold": operator.ge,
    "GreaterThanThreshold": operator.gt,
    "LessThanThreshold": operator.lt,
}
FUNCTIONS = {
    "IF": lambda condition, then, otherwise: then if condition else otherwise,
    "SUM": lambda values: sum(real) if (real := [it for it in values if it is not None]) else None,
}


def identity(namespace, name, dimensions):
    return namespace, name, tuple(sorted((key, str(value)) for key, value in dimensions.items()))


class CloudWatch:
    def __init__(self):
        self.points, self.states, self.mails = defaultdict(list), {}, []

    def put(self, namespace, name, dimensions, value, at):
        self.points[identity(namespace, name, dimensions)].append((at, value))

    def log(self, line, at):
        """Take the metrics that a log line embeds."""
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
        if treatment == "ignore" and missing:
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
        # & and | evaluate both sides, so a missing operand on either gives no value.
        python = re.sub(r"IF\((.*), (\w+), (\w+)\)$", r"IF((\1), \2, \3)", expression)
        python = python.replace(" AND ", ") & (").replace(" OR ", ") | (")
        try:
            return eval(python.replace("==", "- 0 =="), FUNCTIONS | named)
        except TypeError:
            return None

    def _statistic(self, wanted, start, end):
        metric = wanted["Metric"]
        dimensions = {it["Name"]: it["Value"] for it in metric.get("Dimensions", ())}
        points = self.points[identity(metric["Namespace"], metric["MetricName"], dimensions)]
        found = [value for at, value in points if start < at <= end]
        return STATISTICS[wanted["Stat"]](found) if found else None


def _plain(alarm):
    return {"Metric": alarm, "Period": alarm["Period"], "Stat": alarm["Statistic"]}
