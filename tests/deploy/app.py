"""The default stack and the example, plus a role for each grant."""

from aws_cdk import App, CfnOutput, Stack
from aws_cdk import aws_iam as iam

from examples.sessions.app import SessionsStack
from votinova_cdk import ReceiverStack

app = App()
receiver = ReceiverStack(app, "VotinovaReceiver").receiver
SessionsStack(app, "VotinovaSessions", receiver)
people = Stack(app, "People")
for name, grant in (("Reader", receiver.grant_read), ("Operator", receiver.grant_operate)):
    role = iam.Role(people, name, assumed_by=iam.AccountRootPrincipal())
    grant(role)
    CfnOutput(people, f"{name}Arn", value=role.role_arn)
app.synth()
