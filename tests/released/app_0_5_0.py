"""What users of 0.5.0 could add. Never change it: the frozen ids are this app's."""

from pathlib import Path

from aws_cdk import App, Duration, Stack

from tests.released import app_0_4_0
from tests.support.synth import ENV, function
from votinova_cdk import ConsumerFunction, VotinovaReceiver

STATEFUL = app_0_4_0.STATEFUL | {"AWS::CloudWatch::Alarm": ["AlarmName"]}
HANDLER = f"{Path(__file__).with_name('src_0_5_0')}/work.py:handler"


def stacks():
    app = App()
    yield "receiver", (own := Stack(app, "Shop", env=ENV))
    yield "consumers", (other := Stack(app, "Consumers", env=ENV))
    receiver = VotinovaReceiver(own, "Polls")
    for name, stack, deadline in (("Near", own, None), ("Far", other, Duration.minutes(30))):
        target = ConsumerFunction(stack, name, HANDLER)
        receiver.subscribe(name, events=["session.*"], target=target, deadline=deadline)
    untracked = {"target": function(other), "consumer_api": True, "written_by": "nobody"}
    receiver.subscribe("Untracked", events=["*"], **untracked)
