"""The command line's AWS clients, each made when it is first used."""

from typing import TYPE_CHECKING, Any

from botocore.session import Session

from votinova_receiver import aws

if TYPE_CHECKING:
    from types_boto3_cloudformation import CloudFormationClient
    from types_boto3_cloudwatch import CloudWatchClient
    from types_boto3_dynamodb import DynamoDBClient
    from types_boto3_events import EventBridgeClient
    from types_boto3_logs import CloudWatchLogsClient
    from types_boto3_secretsmanager import SecretsManagerClient
    from types_boto3_sns import SNSClient
    from types_boto3_sqs import SQSClient
    from types_boto3_ssm import SSMClient
    from types_boto3_sts import STSClient

TIMEOUTS = aws.Timeouts(connect=5, read=20, attempts=4)


class Clients:
    cloudformation: "CloudFormationClient"
    cloudwatch: "CloudWatchClient"
    dynamodb: "DynamoDBClient"
    events: "EventBridgeClient"
    logs: "CloudWatchLogsClient"
    secretsmanager: "SecretsManagerClient"
    sns: "SNSClient"
    sqs: "SQSClient"
    ssm: "SSMClient"
    sts: "STSClient"

    def __init__(self, session: Session) -> None:
        self.session = session

    if not TYPE_CHECKING:  # so that mypy knows only the names above

        def __getattr__(self, service: str) -> Any:
            client = self.session.create_client(service, config=aws.config(TIMEOUTS))
            setattr(self, service, client)
            return client
