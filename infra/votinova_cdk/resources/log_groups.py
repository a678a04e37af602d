"""The receiver's four log groups."""

from typing import NamedTuple

from aws_cdk import RemovalPolicy
from aws_cdk import aws_kms as kms
from aws_cdk import aws_logs as logs
from constructs import Construct


class LogGroups(NamedTuple):
    receiver: logs.LogGroup
    sweeper: logs.LogGroup
    access: logs.LogGroup
    events: logs.LogGroup


def make_log_groups(
    scope: Construct, name: str, retention: logs.RetentionDays, key: kms.IKey | None
) -> LogGroups:
    def group(id: str, group_name: str | None = None) -> logs.LogGroup:
        return logs.LogGroup(
            scope,
            id,
            log_group_name=group_name,
            retention=retention,
            encryption_key=key,
            removal_policy=RemovalPolicy.DESTROY,
        )

    return LogGroups(
        receiver=group("ReceiverLog"),
        sweeper=group("SweeperLog"),
        access=group("AccessLog", f"/aws/vendedlogs/{name}/access"),
        events=group("EventLog", f"/aws/events/{name}"),
    )
