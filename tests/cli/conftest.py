import io
import json
import sys
import time
from typing import NamedTuple

import pytest
from botocore.client import BaseClient

from tests.support.rig import Rig
from votinova_cli.local import gateway
from votinova_cli.local.cloud import emulated_aws
from votinova_cli.main import main
from votinova_cli.operate.deployment import Deployment
from votinova_receiver.bus import envelope
from votinova_receiver.manifest import OUTPUT_DESCRIPTION


class Run(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def column(self, name):
        return [each[name] for each in self.json]


@pytest.fixture
def cli(monkeypatch, capsys):
    """Runs the command through its entry point."""

    def run(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "argv", ["votinova-receiver", *arguments])
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ending:
            main()
        return Run(ending.value.code or 0, *capsys.readouterr())

    return run


class Deployed(Rig):
    """A rig that the command line can find. moto can't deploy, so the stack holds only outputs."""

    def __init__(self):
        super().__init__(now=time.time() - 600)
        self.logs, self.cloudwatch, self.sns = map(
            self.session.create_client, ("logs", "cloudwatch", "sns")
        )
        for group in ("receiver", "events"):
            self.logs.create_log_group(logGroupName=group)
        self.logs.create_log_stream(logGroupName="receiver", logStreamName="all")
        target = {"Id": "log", "Arn": "arn:aws:logs:us-east-1:123456789012:log-group:events"}
        self.events.put_targets(Rule="local", EventBusName="local", Targets=[target])
        self.topic = self.sns.create_topic(Name="alarms")["TopicArn"]
        self.add_alarm("DeliveriesFailing")

    def add_alarm(self, name, **changes):
        self.cloudwatch.put_metric_alarm(
            **{"ActionsEnabled": True, "AlarmActions": [self.topic]} | changes,
            AlarmName=f"local/{name}",
            AlarmDescription="Do this about it.",
            Namespace="n",
            MetricName="m",
            Statistic="Sum",
            Period=60,
            EvaluationPeriods=1,
            Threshold=1,
            ComparisonOperator="GreaterThanThreshold",
        )

    def make_stack(self, name, *endpoints, without=None):
        manifest = {
            "url": self.url,
            "bus": "local",
            "table": "local",
            "secret_arn": self.settings.secret_arn,
            "retention_days": 30,
            "receiver_log_group": "receiver",
            "event_log_group": "events",
            "event_log_rule": "local",
            "alarm_topic_arn": self.topic,
            "alarm_prefix": "local/",
            "alarms": ["DeliveriesFailing"],
        }
        manifest.pop(without, None)
        outputs = {
            f"Manifest{number}": {
                "Description": OUTPUT_DESCRIPTION,
                "Value": json.dumps(manifest | {"endpoint": endpoint}),
            }
            for number, endpoint in enumerate(endpoints)
        }
        body = {
            "Resources": {"Topic": {"Type": "AWS::SNS::Topic", "Properties": {"TopicName": name}}}
        }
        cloudformation = self.session.create_client("cloudformation")
        cloudformation.create_stack(
            StackName=name, TemplateBody=json.dumps(body | {"Outputs": outputs})
        )

    def post(self, *arguments, **keywords):
        self.now += 1
        return super().post(*arguments, **keywords)

    def ship_logs(self):
        """One line a second, up to now."""
        texts, self.log[:] = ["START RequestId: Failed", *map(json.dumps, self.log)], []
        lines = [
            {"timestamp": int(time.time() - len(texts) + number) * 1000, "message": text}
            for number, text in enumerate(texts)
        ]
        self.logs.put_log_events(logGroupName="receiver", logStreamName="all", logEvents=lines)

    def add_subscription(self, name, *events, **data):
        """Return the URLs of its target and of its dead-letter queue."""
        pattern = envelope.subscription_pattern("local", name, events)
        if data:
            pattern["detail"]["data"] = data
        queue = self.subscribe(name, pattern)
        self.events.put_rule(
            Name=name,
            EventBusName="local",
            EventPattern=json.dumps(pattern),
            Description=f"Subscription {name} of local",
        )
        self.add_alarm(f"DeadLetters/{name}/abc123")
        letters = self.sqs.create_queue(QueueName=f"{name}-letters")["QueueUrl"]
        arn = f"arn:aws:sqs:us-east-1:123456789012:{name}"
        target = {"Id": name, "Arn": arn, "DeadLetterConfig": {"Arn": f"{arn}-letters"}}
        self.events.put_targets(Rule=name, EventBusName="local", Targets=[target])
        return queue, letters


@pytest.fixture
def deployed():
    with emulated_aws():
        rig = Deployed()

        def receive_now(event):
            rig.now = time.time()
            return rig.receive(event)

        with gateway.serve(0, receive_now) as rig.url:
            rig.make_stack("VotinovaReceiver", "local")
            yield rig


@pytest.fixture
def break_call(monkeypatch):
    """Makes one operation fail for the command line's clients."""
    real = BaseClient._make_api_call

    def install(name, failure):
        def call(client, operation, parameters):
            if operation == name:
                raise failure
            return real(client, operation, parameters)

        monkeypatch.setattr(BaseClient, "_make_api_call", call)

    return install


@pytest.fixture
def skew_clock(monkeypatch):
    """Sets this machine's clock off. moto's answers keep the right time, as AWS's would."""
    real = time.time
    return lambda seconds: monkeypatch.setattr(time, "time", lambda: real() + seconds)


@pytest.fixture
def use(deployed, monkeypatch):
    real = Deployment.client

    def install(rig):
        clients = {"dynamodb": rig.table, "events": rig.bus}
        monkeypatch.setattr(
            Deployment, "client", lambda self, name: clients.get(name) or real(self, name)
        )
        return rig

    return install
