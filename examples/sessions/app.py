"""The receiver in one stack, and a consumer that subscribes to it in another."""

from pathlib import Path

from aws_cdk import App, CfnOutput, RemovalPolicy, Stack
from aws_cdk import aws_dynamodb as dynamodb
from constructs import Construct

from votinova_cdk import ConsumerFunction, ReceiverStack, VotinovaReceiver


class SessionsStack(Stack):
    def __init__(self, scope: Construct, id: str, receiver: VotinovaReceiver) -> None:
        super().__init__(scope, id)
        table = dynamodb.Table(
            self,
            "Sessions",
            partition_key=dynamodb.Attribute(name="session_id", type=dynamodb.AttributeType.STRING),
            billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
            removal_policy=RemovalPolicy.DESTROY,
        )
        entry = f"{Path(__file__).parent}/consumer/sessions.py:handler"
        environment = {"SESSIONS_TABLE": table.table_name}
        function = ConsumerFunction(self, "Tracker", entry, environment=environment)
        table.grant(function, "dynamodb:UpdateItem")
        receiver.subscribe("Sessions", events=["session.*"], target=function)
        CfnOutput(self, "SessionsTable", value=table.table_name)


if __name__ == "__main__":
    app = App()
    SessionsStack(app, "VotinovaSessions", ReceiverStack(app, "VotinovaReceiver").receiver)
    app.synth()
