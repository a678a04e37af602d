"""A receiver on moto that the command line can find, and what a run of it gives."""

import json
import time
from typing import NamedTuple

from tests.support.rig import Rig
from votinova_receiver import declaration
from votinova_receiver.bus import envelope
from votinova_shared.manifest import DEAD_LETTERS_ALARM, OUTPUT_DESCRIPTION, subscription_alarm


class Run(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return [json.loads(line) for line in self.out.splitlines()]

    def column(self, name):
        return [each[name] for each in self.json]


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

    def make_stack(self, name, *endpoints, without=None, **changes):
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
            "consumers_path": declaration.consumers_path("local"),
        }
        manifest.pop(without, None)
        outputs = {
            f"Manifest{number}": {
                "Description": OUTPUT_DESCRIPTION,
                "Value": json.dumps(manifest | changes | {"endpoint": endpoint}),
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

    def ship_logs(self, ago=0):
        """One line a second, up to some seconds ago."""
        texts, self.log[:] = ["START RequestId: Failed", *map(json.dumps, self.log)], []
        lines = [
            {"timestamp": int(time.time() - ago - len(texts) + number) * 1000, "message": text}
            for number, text in enumerate(texts)
        ]
        self.logs.put_log_events(logGroupName="receiver", logStreamName="all", logEvents=lines)

    def add_subscription(self, name, *events, by_hand=False, **data):
        """Return the URLs of its target and of its dead-letter queue."""
        pattern = envelope.subscription_pattern("local", name, events)
        if data:
            pattern["detail"]["data"] = data
        queue = self.subscribe(name, pattern)
        self.events.put_rule(
            Name=name,
            EventBusName="local",
            EventPattern=json.dumps(pattern),
            Description="Mine" if by_hand else declaration.rule_description(name, "local"),
        )
        self.add_alarm(subscription_alarm(DEAD_LETTERS_ALARM, name, "abc123"))
        letters = self.sqs.create_queue(QueueName=f"{name}-letters")["QueueUrl"]
        arn = f"arn:aws:sqs:us-east-1:123456789012:{name}"
        target = {"Id": name, "Arn": arn, "DeadLetterConfig": {"Arn": f"{arn}-letters"}}
        self.events.put_targets(Rule=name, EventBusName="local", Targets=[target])
        return queue, letters

    def add_consumer(self, subscription, table="idempotency"):
        """Announce a function as `add_consumer_api` does."""
        self.add_alarm(subscription_alarm("WorkOverdue", subscription, "abc123"))
        parameter = declaration.ConsumerParameter(subscription, table, f"{table}-worker")
        self.session.create_client("ssm").put_parameter(
            Name=parameter.name("local", table), Value=parameter.value(), Type="String"
        )


def problems(run):
    return {each["name"]: each for each in run.json[0]["checks"] if each["level"] == "problem"}


def checks(run, name):
    return [
        (each["level"], each["finding"]) for each in run.json[0]["checks"] if each["name"] == name
    ]
