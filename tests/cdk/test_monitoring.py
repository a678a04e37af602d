"""Holds what alarms, widgets and queries name against what the handlers really emit."""

import json
import re
from collections import defaultdict

import pytest

from tests.support.rig import body_of
from tests.support.synth import (
    EVERY_SETTING,
    default_template,
    flat,
    only,
    own_stack,
    resources,
    template,
)
from tests.support.world import running
from votinova_receiver.functions.telemetry import NAMESPACE
from votinova_receiver.protocol.contract import CATALOGUE

ENDPOINT = (("endpoint", "local"),)
SEARCH = re.compile(
    r"SEARCH\('{(\w+),endpoint,subscription} MetricName=\"(\w+)\" endpoint=\"(\w+)\"'"
)


@pytest.fixture(scope="module")
def document():
    return default_template(endpoint="local", silenceHours="12")


def emitted(lines):
    """Values by metric name and dimensions, read as CloudWatch reads the embedded format."""
    found = defaultdict(list)
    for line in lines:
        for directive in line.get("_aws", {}).get("CloudWatchMetrics", ()):
            assert directive["Namespace"] == NAMESPACE
            for names in directive["Dimensions"]:
                dimensions = tuple(sorted((name, line[name]) for name in names))
                for metric in directive["Metrics"]:
                    assert type(line[metric["Name"]]) in (int, float)
                    found[metric["Name"], dimensions].append(line[metric["Name"]])
    return found


def access_log_line(document):
    text = only(document, "ApiGatewayV2::Stage")["AccessLogSettings"]["Format"]
    return json.loads(text.replace("$context.requestTimeEpoch", "1785321600000"))


def test_the_access_log_has_the_path_and_its_time_as_a_number(document):
    line = access_log_line(document)
    assert (line["path"], line["epoch"]) == ("$context.path", 1785321600000)


def filtered(document, status):
    """The metrics that the access log's filters emit for one request."""
    line = access_log_line(document)
    assert line["status"] == "$context.status"
    found = set()
    for each in resources(document, "Logs::MetricFilter").values():
        [metric] = each["MetricTransformations"]
        assert (metric["MetricNamespace"], metric["Unit"]) == (NAMESPACE, "Count")
        wanted = re.findall(r'\$\.status = "(.*?)"', each["FilterPattern"])
        if any(re.fullmatch(pattern.replace("*", ".*"), str(status)) for pattern in wanted):
            dimensions = tuple((one["Key"], line[one["Value"][2:]]) for one in metric["Dimensions"])
            assert metric["MetricValue"] == "1" or metric["MetricValue"][2:] in line
            found.add((metric["MetricName"], dimensions))
    return found


def named_by_alarms(document):
    for alarm in resources(document, "CloudWatch::Alarm").values():
        parts = [
            each["MetricStat"]["Metric"]
            for each in alarm.get("Metrics", ())
            if "MetricStat" in each
        ]
        for metric in parts or [alarm]:
            dimensions = tuple(
                sorted((one["Name"], flat(one["Value"])) for one in metric["Dimensions"])
            )
            yield metric["Namespace"], metric["MetricName"], dimensions


def widgets(document):
    return json.loads(flat(only(document, "CloudWatch::Dashboard")["DashboardBody"]))["widgets"]


def named_by_widgets(document):
    for widget in widgets(document):
        for metric in widget["properties"].get("metrics", ()):
            if search := isinstance(metric[0], dict) and SEARCH.match(metric[0]["expression"]):
                yield search[1], search[2], (("endpoint", search[3]), ("subscription", "Work"))
                continue
            namespace, name, *rest = (part for part in metric if isinstance(part, str))
            yield namespace, name, tuple(sorted(zip(rest[::2], rest[1::2], strict=True)))


def do_everything(rig):
    rig.beat()
    for event_type in (*CATALOGUE, "poll.invented"):
        rig.post(event_type, body_of(event_type, session_id="s"))
    rig.post("report.ready", body_of("report.ready", session_id="s"))
    rig.post("held", b"?")
    rig.post(secret="whsec_guess")
    with rig.failing("TransactWriteItems"):
        rig.post()
    with rig.failing("PutEvents"):
        rig.post()
    rig.sweep_later()
    with rig.failing("DescribeEventBus", "ResourceNotFoundException"):
        rig.sweep_later()
    with running() as world:
        world.deploy("@once()\ndef handler(event): act('own', event)")
        world.post("done")
        world.broken = {"own"}
        world.post("failed", wait=1000)
        world.sweep()
        rig.log += world.lines


def test_every_named_metric_is_emitted_and_every_emitted_one_is_shown(document, rig):
    do_everything(rig)
    named = {*named_by_alarms(document), *named_by_widgets(document)}
    ours = {(name, dimensions) for namespace, name, dimensions in named if namespace == NAMESPACE}
    ours.remove(("NeverEmitted", ENDPOINT))  # the test alarm's
    assert ("Ready", ENDPOINT) in {each[1:] for each in named_by_alarms(document)}
    assert ours == emitted(rig.log).keys() | filtered(document, 429)

    [api], [bus] = resources(document, "ApiGatewayV2::Api"), resources(document, "Events::EventBus")
    rule = only(document, "Events::Rule", "WebhooksEventLog")["Name"]
    assert {each for each in named if each[0] != NAMESPACE} == {
        ("AWS/ApiGateway", "5xx", (("ApiId", f"<{api}>"),)),
        ("AWS/ApiGateway", "Latency", (("ApiId", f"<{api}>"),)),
        *(
            ("AWS/Events", name, (("EventBusName", f"<{bus}>"), ("RuleName", rule)))
            for name in ("MatchedEvents", "FailedInvocations", "SuccessfulInvocationAttempts")
        ),
    }


def paths(value, prefix=""):
    for name, inner in value.items():
        yield prefix + name
        if isinstance(inner, dict):
            yield from paths(inner, f"{prefix}{name}.")


def test_every_field_of_a_saved_query_is_in_its_log_groups(document, rig):
    do_everything(rig)
    lines = {
        "ReceiverLog": [line for line in rig.log if line["message"] in ("request", "heartbeat")],
        "SweeperLog": [line for line in rig.log if line["message"] not in ("request", "heartbeat")],
        "EventLog": rig.take_events(),
    }
    language = {"fields", "filter", "sort", "asc", "desc", "or", "and", "stats", "as", "by"}
    language |= {"limit", "like", "not"}
    language |= {
        "count",
        "count_distinct",
        "ispresent",
        "latest",
        "max",
        "pct",
        "strcontains",
        "sum",
    }
    queries = list(resources(document, "Logs::QueryDefinition").values())
    for widget in (it for it in widgets(document) if it["type"] == "log"):
        source, _, text = widget["properties"]["query"].partition(" | ")
        queries.append({"LogGroupNames": source, "QueryString": text})
    assert len(queries) == 7
    for query in queries:
        logs = [each for name, each in lines.items() if name in str(query["LogGroupNames"])]
        present = {path for log in logs for line in log for path in paths(line)}
        text = re.sub(r"'.*?'|/.*?/|@\w+", "", query["QueryString"])
        named = set(re.findall(r"\bas (\w+)", text))
        assert not named & present  # Insights refuses to define a field again
        present |= named
        assert set(re.findall(r"[A-Za-z][\w.-]*", text)) - language <= present
        for name, value in re.findall(r"(\w+)`? = '([a-z]+)'", query["QueryString"]):
            assert any(line.get(name) == value for log in logs for line in log)


def test_no_dimension_comes_from_a_request(rig):
    for number in range(5):
        rig.post(f"d{number}", body_of(f"made.up.{number}"))
    values = {value for _, dimensions in emitted(rig.log) for _, value in dimensions}
    assert values == {"local", "accepted", "other"}


def test_alarms_can_reach_their_topic(document):
    [topic] = resources(document, "SNS::Topic")
    alarms = resources(document, "CloudWatch::Alarm").values()
    for alarm in alarms:
        assert alarm["AlarmActions"] == [{"Ref": topic}]
    statement = only(document, "SNS::TopicPolicy")["PolicyDocument"]["Statement"][-1]
    assert (statement["Effect"], statement["Action"]) == ("Allow", "sns:Publish")
    assert statement["Principal"] == {"Service": "cloudwatch.amazonaws.com"}


def test_the_dashboard_shows_every_alarm_and_no_widgets_overlap(document):
    shown = sorted(widgets(document), key=lambda widget: widget["y"])
    cells = [
        (each["x"] + x, each["y"] + y)
        for each in shown
        for x in range(each["width"])
        for y in range(each["height"])
    ]
    assert len(cells) == len(set(cells))
    names = [alarm["AlarmName"] for alarm in resources(document, "CloudWatch::Alarm").values()]
    assert [arn.partition(":alarm:")[2] for arn in shown[1]["properties"]["alarms"]] == names
    assert shown[1]["properties"]["sortBy"] == "stateUpdatedTimestamp"  # those that fire come first


def test_no_alarm_fires_only_because_its_metric_is_new(document):
    for alarm in resources(document, "CloudWatch::Alarm").values():
        if alarm["TreatMissingData"] == "breaching":
            window = alarm["Period"] * alarm["EvaluationPeriods"] / 60
            assert alarm["WarmUpConfiguration"]["WarmUpPeriodDurationInMinutes"] > window


def test_a_query_quotes_the_field_that_is_also_a_command(document):
    for query in resources(document, "Logs::QueryDefinition").values():
        assert not re.search(r"(?<!`)\bsource\b", query["QueryString"])


def test_what_a_failing_customer_key_drops_raises_an_alarm():
    document = default_template(kmsKeyArn=EVERY_SETTING["kmsKeyArn"])
    [(queue_id, queue)] = resources(document, "SQS::Queue").items()
    assert "KmsMasterKeyId" not in queue  # or the same failure would drop the letter
    [target] = only(document, "Events::Rule", "WebhooksEventLog")["Targets"]
    for sender in (only(document, "Events::EventBus"), target):
        assert flat(sender["DeadLetterConfig"]["Arn"]) == f"<{queue_id}>"
    admitted = json.dumps(only(document, "SQS::QueuePolicy"))
    assert "event-bus/VotinovaReceiver-Webhooks" in admitted
    assert "WebhooksEventLogRule" in admitted
    alarm = only(document, "CloudWatch::Alarm", "WebhooksEventsDropped")
    assert alarm["Dimensions"] == [{"Name": "QueueName", "Value": queue["QueueName"]}]
    assert "replay" in flat(alarm["AlarmDescription"])


def test_one_failed_heartbeat_raises_no_alarm_and_three_failed_heartbeats_raise_the_alarm(
    document, rig
):
    alarm = only(document, "CloudWatch::Alarm", "WebhooksReceiverNotReady")
    assert (alarm["ComparisonOperator"], alarm["Period"]) == ("LessThanThreshold", 60)
    assert alarm["TreatMissingData"] == "breaching"  # a function that can't start emits nothing

    def fires(*failures):
        rig.log.clear()
        for fails in failures:
            with rig.failing("GetSecretValue" if fails else "Nothing"):
                rig.beat()
        latest = emitted(rig.log)[alarm["MetricName"], ENDPOINT][-alarm["EvaluationPeriods"] :]
        return sum(value < alarm["Threshold"] for value in latest) >= alarm["DatapointsToAlarm"]

    assert not fires(False, False, True)
    assert fires(True, True, True)
    assert not fires(True, True, True, False)


@pytest.mark.parametrize(
    ("settings", "invoked"),
    [({}, "Lambda::Function"), ({"provisionedConcurrency": 1}, "Lambda::Alias")],
)
def test_the_heartbeat_goes_to_the_same_function_that_the_api_invokes(settings, invoked, rig):
    document = default_template(**settings)
    _, beat = only(document, "Events::Rule", "WebhooksSweeperSchedule")["Targets"]
    assert flat(beat["Arn"]) in flat(only(document, "ApiGatewayV2::Integration")["IntegrationUri"])
    assert flat(beat["Arn"]).strip("<>") in resources(document, invoked)
    assert rig.receive(json.loads(beat["Input"])) == {"ready": True}


def test_tracing_is_off_until_it_is_asked_for(document):
    def modes(document):
        return [it.get("TracingConfig") for it in resources(document, "Lambda::Function").values()]

    assert modes(document) == [None] * 2
    assert modes(default_template(tracing=True)) == [{"Mode": "Active"}] * 2


def test_lambdas_trace_goes_on_to_the_bus(rig, monkeypatch):
    monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", "receiver")
    monkeypatch.setenv(
        "_X_AMZN_TRACE_ID", trace := "Root=1-5759e988-bd862e3fe1be46a994272793;Sampled=1"
    )
    sent = []
    rig.hook_into_botocore("request-created.eventbridge", lambda request, **_: sent.append(request))
    rig.post()
    assert [each.headers["X-Amzn-Trace-Id"] for each in sent] == [trace]


def test_no_widget_has_more_alarms_than_cloudwatch_takes():
    stack, receiver = own_stack()
    receiver._parts.alarms.names.extend(f"Alarm{number}" for number in range(120))
    body = flat(only(template(stack), "CloudWatch::Dashboard")["DashboardBody"])
    widgets = [it for it in json.loads(body)["widgets"] if it["type"] == "alarm"]
    sizes = [len(widget["properties"]["alarms"]) for widget in widgets]
    assert sizes == [100, 20 + len(receiver.alarms)]
