"""The default stack, the example, an HTTPS backend, and a role for each grant."""

from aws_cdk import App, CfnOutput, SecretValue, Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam

from examples.sessions.app import SessionsStack
from votinova_cdk import HttpsEndpoint, ReceiverStack

app = App()
receiver = ReceiverStack(app, "VotinovaReceiver").receiver
SessionsStack(app, "VotinovaSessions", receiver)
if url := app.node.try_get_context("backendUrl"):
    key = events.Authorization.api_key("X-Api-Key", SecretValue.secrets_manager("backend-token"))
    receiver.subscribe(
        "Backend",
        events=["question.*"],
        where={"session_id": ["wanted", None]},
        target=HttpsEndpoint(url, authorization=key),
    )
people = Stack(app, "People")
for name, grant in (("Reader", receiver.grant_read), ("Operator", receiver.grant_operate)):
    role = iam.Role(people, name, assumed_by=iam.AccountRootPrincipal())
    grant(role)
    CfnOutput(people, f"{name}Arn", value=role.role_arn)
app.synth()
