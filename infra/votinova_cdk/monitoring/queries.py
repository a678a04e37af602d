"""Saved Logs Insights queries."""

from aws_cdk import aws_logs as logs
from constructs import Construct

from votinova_receiver.names import REFUSALS_QUERY, STORY_QUERY, TIMELINE_QUERY

from ..resources.log_groups import LogGroups

# `source` is quoted, because it is also a command of the query language.
_STORY = """\
fields @timestamp, message, status, outcome, reason, state, error, request_id,
`source`, `detail-type`
| filter delivery_id = 'PASTE_ID' or detail.metadata.delivery_id = 'PASTE_ID'
| sort @timestamp asc"""

_TIMELINE = """\
fields detail.metadata.received_at, `detail-type`, detail.metadata.delivery_id
| filter detail.data.session_id = 'PASTE_ID' and `source` = 'votinova'
| sort detail.metadata.received_at asc"""

_REFUSALS = """\
filter message = 'request' and status >= 400
| stats count(*) as requests, latest(source_ip) as last_ip by reason, well_formed
| sort requests desc"""


def save_queries(scope: Construct, folder: str, log_groups: LogGroups) -> None:
    receiver, sweeper, _, events = log_groups
    for id, title, query, groups in (
        ("StoryQuery", STORY_QUERY, _STORY, [receiver, sweeper, events]),
        ("TimelineQuery", TIMELINE_QUERY, _TIMELINE, [events]),
        ("RefusalsQuery", REFUSALS_QUERY, _REFUSALS, [receiver]),
    ):
        logs.CfnQueryDefinition(
            scope,
            id,
            name=f"{folder}/{title}",
            query_string=query,
            log_group_names=[group.log_group_name for group in groups],
        )
