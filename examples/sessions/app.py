"""The receiver in one stack, and a consumer that subscribes to it in another."""

from pathlib import Path

from aws_cdk import App, CfnOutput, Duration, RemovalPolicy, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from constructs import Construct

from votinova_cdk import ReceiverStack, VotinovaReceiver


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
        function = lambda_.Function(
            self,
            "Tracker",
            runtime=lambda_.Runtime.PYTHON_3_13,
            code=lambda_.Code.from_asset(
                str(Path(__file__).parent / "consumer"), exclude=["__pycache__"]
            ),
            handler="sessions.handler",
            environment={"SESSIONS_TABLE": table.table_name},
            timeout=Duration.seconds(30),
            memory_size=512,
            log_group=logs.LogGroup(
                self,
                "TrackerLog",
                retention=logs.RetentionDays.ONE_MONTH,
                removal_policy=RemovalPolicy.DESTROY,
            ),
        )
        table.grant(function, "dynamodb:UpdateItem")
        receiver.subscribe("Sessions", events=["session.*"], target=function, consumer_api=True)
        CfnOutput(self, "SessionsTable", value=table.table_name)


if __name__ == "__main__":
    app = App()
    SessionsStack(app, "VotinovaSessions", ReceiverStack(app, "VotinovaReceiver").receiver)
    app.synth()
