"""Deploys the receiver, and archives all its events in S3 with one JSON object per line."""

from aws_cdk import App, CfnOutput, Stack
from aws_cdk import aws_events_targets as targets
from aws_cdk import aws_kinesisfirehose as firehose
from aws_cdk import aws_s3 as s3
from constructs import Construct

from votinova_cdk import ReceiverStack, VotinovaReceiver


class ArchiveStack(Stack):
    def __init__(self, scope: Construct, id: str, receiver: VotinovaReceiver) -> None:
        super().__init__(scope, id)
        bucket = s3.Bucket(self, "Archive", enforce_ssl=True)
        stream = firehose.DeliveryStream(
            self,
            "Stream",
            encryption=firehose.StreamEncryption.aws_owned_key(),
            destination=firehose.S3Bucket(
                bucket,
                data_output_prefix="events/",
                error_output_prefix="errors/",
                compression=firehose.Compression.GZIP,
                # Without this, the events of one file would run together on one line.
                processors=[firehose.AppendDelimiterToRecordProcessor()],
            ),
        )
        target = targets.FirehoseDeliveryStream(stream)
        receiver.subscribe("Archive", events=["*"], target=target, scope=self)
        CfnOutput(self, "Location", value=bucket.s3_url_for_object("events/"))


if __name__ == "__main__":
    app = App()
    ArchiveStack(app, "VotinovaArchive", ReceiverStack(app, "VotinovaReceiver").receiver)
    app.synth()
