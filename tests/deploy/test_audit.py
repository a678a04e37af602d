"""The scheduled sweeper audits real functions, under its own role."""

import json
import time

import pytest

from tests.support import emulator
from tests.support.processes import run
from tests.support.projects import library, pyproject, uv, write
from tests.support.rig import SECRET, body_of, request, wait_for

pytestmark = pytest.mark.slow

CONSUMERS = """
import words  # a member of the workspace, which needs a compiled package that the emulator lacks
from votinova_receiver import once, once_per_session

@once()
def batch(event):
    assert words.dumps(event.delivery_id) != '"bad"'

@once_per_session(after=["session.ended", "report.ready"])
def summary(session):
    pass
"""
APP = """
import platform
from aws_cdk import App, Duration, Stack, aws_lambda as lambda_, aws_sqs as sqs
from aws_cdk.aws_lambda_event_sources import SqsEventSource
from votinova_cdk import ConsumerFunction, ReceiverStack

app = App()
receiver, stack = ReceiverStack(app, "VotinovaReceiver").receiver, Stack(app, "Consumers")

def function(module, name):
    # The emulator runs every function on this machine's Python and processor.
    runtime = getattr(lambda_.Runtime, "PYTHON_{}_{}".format(*platform.python_version_tuple()))
    cpu = lambda_.Architecture.X86_64 if platform.machine() == "x86_64" else None
    entry = f"{SOURCE}/{module}.py:{name}"
    settings = {"runtime": runtime, "architecture": cpu}
    settings["requirements"] = f"{SOURCE}/../pyproject.toml"
    return ConsumerFunction(stack, f"{module}-{name}", entry, **settings)

def subscribe(name, events, **more):
    return receiver.subscribe(name, events=events, deadline=Duration.minutes(1), **more)

subscribe("Broken", ["session.paused"], target=function("broken", "handler"))
summary = function("good", "summary")
subscribe("Summary", ["session.ended", "report.*"], target=summary)
queue, worker = sqs.Queue(stack, "Queue"), function("good", "batch")
worker.add_event_source(SqsEventSource(queue, report_batch_item_failures=True))
subscribe("Batch", ["question.*"], target=queue).add_consumer_api(worker)
app.synth()
"""
DELIVERIES = {
    "paused": ("session.paused", "s1", "no record"),
    "bad": ("question.closed", "s1", "failed"),
    "good": ("question.closed", "s1", "done"),
    "alone": ("session.ended", "s1", "waiting"),
    "ended": ("session.ended", "healthy", "done"),
    "report": ("report.ready", "healthy", "done"),
}


def test_what_isnt_done_in_time_is_counted_whatever_the_cause(tmp_path, monkeypatch):
    (source := tmp_path / "src").mkdir()
    (source / "good.py").write_text(CONSUMERS)
    (source / "broken.py").write_text("handler = 1 / 0")
    monkeypatch.chdir(tmp_path)
    workspace = "[tool.uv]\nworkspace.members = ['libs/*']\nsources.words.workspace = true"
    write({"pyproject.toml": pyproject("shop", "words", more=workspace)})
    write(library("libs/words", "from ujson import dumps", "ujson"))
    uv("lock")
    (tmp_path / "app.py").write_text(APP.replace("SOURCE", repr(str(source))))
    with emulator.running(tmp_path) as account:
        account.bootstrap()
        account.reach_the_package_index()
        outputs = account.deploy(f"--app=python {tmp_path / 'app.py'}")["VotinovaReceiver"]
        secrets, logs = account.client("secretsmanager"), account.client("logs")
        secrets.put_secret_value(SecretId=outputs["SecretArn"], SecretString=SECRET)
        time.sleep(1)  # the secret is refetched once a second at most
        for name, (kind, session, _) in DELIVERIES.items():
            event = request(name, body_of(kind, session_id=session), int(time.time()))
            assert account.post(outputs["WebhookUrl"], event) == (200, "accepted")
        groups = [each["logGroupName"] for each in logs.describe_log_groups()["logGroups"]]
        [group] = (each for each in groups if "SweeperLog" in each)

        def lines():
            texts = (it["message"] for it in logs.filter_log_events(logGroupName=group)["events"])
            return [json.loads(each) for each in texts if each.startswith('{"level"')]

        def outcomes():
            time.sleep(2)
            found = [each for each in lines() if each["message"] == "outcome"]
            return len(found) >= len(DELIVERIES) and found

        time.sleep(60)  # the shortest deadline
        found = wait_for(outcomes, 200, why=lines)

        def marks():
            time.sleep(2)
            oldest = {
                it.get("subscription"): it.get("delivery_id") for it in lines() if it.get("Overdue")
            }
            return oldest == {"Broken": "paused", "Batch": "bad", "Summary": "alone"}

        wait_for(marks, 60, why=lines)
        shown = run("deliveries", "show", "good", env=account.environment)
        assert "Batch: done" in shown.stdout, shown.stderr
    assert sorted((it["delivery_id"], it["outcome"], it["overdue"]) for it in found) == sorted(
        (name, outcome, outcome != "done") for name, (_, _, outcome) in DELIVERIES.items()
    )
