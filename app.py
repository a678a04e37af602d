"""The stack that `cdk deploy` deploys. Its settings are CDK context: see docs/deploying.md."""

from aws_cdk import App

from votinova_cdk import ReceiverStack

app = App()
stack = ReceiverStack(app, "VotinovaReceiver")

# Subscribe your own targets here (docs/subscribing.md):
# stack.receiver.subscribe("Reports", events=["report.ready"], target=my_function)

app.synth()
