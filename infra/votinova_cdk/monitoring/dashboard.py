"""The dashboard and the saved Logs Insights queries.

From top to bottom, the dashboard answers five questions: Is anything wrong? Are consumers finishing
their work? What came in? What is stuck? How fast is the receiver?
"""

from typing import Any, cast

import jsii
from aws_cdk import Duration, Stack
from aws_cdk import aws_cloudwatch as cloudwatch
from aws_cdk import aws_logs as logs
from constructs import Construct

from votinova_receiver.functions.telemetry import OTHER_TYPE, Failure
from votinova_receiver.ledger.deliveries import Status
from votinova_receiver.protocol.contract import CATALOGUE
from votinova_shared.manifest import REFUSALS_QUERY, STORY_QUERY, SUMMARY_QUERY, TIMELINE_QUERY

from ..naming import shorten
from ..resources.storage import LogGroups
from .alarms import Metrics, dead_letters

# The field `source` needs backticks, because SOURCE is also a Logs Insights command.
_STORY = """\
fields @timestamp, message, status, outcome, reason, state, error, request_id,
`source`, `detail-type`, subscription, overdue, delay_ms
| filter delivery_id = 'PASTE_ID' or detail.metadata.delivery_id = 'PASTE_ID'
| sort @timestamp asc"""

# A consumer's log lines needn't be JSON, so this query searches their raw text.
_WHOLE_STORY = """\
fields @timestamp, @log, message, outcome, subscription, error, @message
| filter @message like 'PASTE_ID'
| sort @timestamp asc"""

_TIMELINE = """\
fields detail.metadata.received_at, `detail-type`, detail.metadata.delivery_id
| filter detail.data.session_id = 'PASTE_ID' and `source` = 'votinova'
| sort detail.metadata.received_at asc"""

_REFUSALS = """\
filter message = 'request' and status >= 400
| stats count(*) as requests, latest(source_ip) as last_ip by reason, well_formed
| sort requests desc"""

# A consumer can log several outcomes for one delivery. This query fragment keeps only the latest.
_EACH_DELIVERY = """\
| stats latest(outcome) as last_outcome, latest(session_id) as session, max(overdue) as was_late,
max(delay_ms) as delay, max(handed_over) as was_published by subscription, `function`, delivery_id
| fields strcontains(last_outcome, 'done') as is_done"""

_SUMMARY = f"""\
filter message = 'outcome' and delivery_id not like /^test-/
{_EACH_DELIVERY}, strcontains(last_outcome, 'failed') as is_failed,
strcontains(last_outcome, 'no record') as is_missing,
strcontains(last_outcome, 'running') as is_running,
strcontains(last_outcome, 'waiting') as is_waiting, strcontains(last_outcome, 'too old') as is_old,
strcontains(last_outcome, 'not tracked') as is_untracked,
strcontains(last_outcome, 'dismissed') as is_dismissed
| stats count_distinct(session) as sessions, count(*) as deliveries, sum(is_done) as done,
sum(is_failed) as failed, sum(is_missing) as no_record, sum(is_running) as running,
sum(is_waiting) as waiting, sum(is_old) as too_old, sum(is_untracked) as not_tracked,
sum(is_dismissed) as dismissed, sum(was_late) as missed_deadline, pct(delay, 50) as median_ms,
pct(delay, 99) as p99_ms by subscription"""

_BY_SUBSCRIPTION = f"""\
filter message = 'outcome'
{_EACH_DELIVERY}
| stats sum(was_published) as on_the_bus, sum(is_done) as done, sum(was_late) as missed_deadline,
pct(delay, 50) as median_ms, pct(delay, 99) as p99_ms by subscription"""

_OVERDUE_NOW = """\
filter message = 'overdue' and ispresent(subscription)
| stats latest(Overdue) as is_overdue, latest(entered_at) as oldest_at,
latest(delivery_id) as oldest_delivery, latest(session_id) as its_session,
latest(@timestamp) as checked_at by subscription
| filter is_overdue = 1
| sort oldest_at asc"""

_LATEST = """\
fields @timestamp, event_type, outcome, reason, state, delivery_id, session_id
| filter message = 'request' and ispresent(delivery_id)
| sort @timestamp desc
| limit 100"""


@jsii.implements(cloudwatch.IWidget)
class _AlarmStatus:
    """A dashboard widget that shows the state of the alarms listed in `names`.

    CDK's own AlarmStatusWidget needs the alarm constructs. Some alarms are created later, or in
    other stacks, so this widget takes names.
    """

    def __init__(self, stack: Stack, names: list[str]) -> None:
        self._stack = stack
        self._names = names
        self._place: dict[str, float] = {}

    @property
    def width(self) -> int:
        return 24

    @property
    def height(self) -> int:
        return 3

    def position(self, x: float, y: float) -> None:
        self._place = {"x": x, "y": y, "width": self.width, "height": self.height}

    def to_json(self) -> list[Any]:
        arns = [
            self._stack.format_arn(service="cloudwatch", resource=f"alarm:{name}")
            for name in self._names
        ]
        # The widget has room for only a few alarms. Sorting by the latest change of state brings
        # the firing alarms to the front.
        shared = {"title": "Alarms", "sortBy": "stateUpdatedTimestamp"}
        # A widget holds at most 100 alarms, so more alarms need more widgets. They can all have the
        # same position, because CloudWatch moves overlapping widgets apart.
        batches = (arns[start : start + 100] for start in range(0, len(arns), 100))
        return [
            {"type": "alarm", "properties": shared | {"alarms": batch}, **self._place}
            for batch in batches
        ]


class ReceiverDashboard:
    def __init__(
        self, scope: Construct, name: str, metrics: Metrics, alarms: list[str], groups: LogGroups
    ) -> None:
        self._stack = Stack.of(scope)
        own = metrics.own
        self._waiting = _graph("Waiting for a person", own("Held", "Maximum", "held rows"))
        outcomes = [str(outcome) for outcome in (*Status, *Failure)]
        requests = [own("Requests", label=outcome, outcome=outcome) for outcome in outcomes]
        event_types = (*CATALOGUE, OTHER_TYPE)
        events = [own("Events", label=event_type, type=event_type) for event_type in event_types]
        sections: dict[str, list[cloudwatch.IWidget]] = {
            "Is anything wrong?": [
                cast(cloudwatch.IWidget, _AlarmStatus(self._stack, alarms)),
                _graph("Ready for a delivery (1) or not (0)", own("Ready", "Minimum", "heartbeat")),
                _graph(
                    "Votinova's deliveries",
                    own("Delivered", label="answered 200"),
                    own("Failed", label="refused or failed"),
                    own("Throttled", label="throttled (429)"),
                    metrics.gateway("5xx", label="5xx at the gateway"),
                ),
                _graph(
                    "Reaching the bus",
                    own("Published", label="published"),
                    metrics.on_bus(),
                    metrics.not_logged(),
                ),
            ],
            "Is it being done?": [
                _table("Overdue now", groups.sweeper, _OVERDUE_NOW),
                _table("By subscription", groups.sweeper, _BY_SUBSCRIPTION, 12),
                _graph(
                    "Overdue (1) or not (0)",
                    metrics.overdue_by_subscription(),
                    right=[own("AuditBehind", "Minimum", "the audit is behind")],
                ),
            ],
            "What came in?": [
                _table("Latest deliveries", groups.receiver, _LATEST),
                _graph("Requests by outcome", *requests, stacked=True),
                _graph("Events by type", *events, stacked=True),
            ],
            "What is stuck?": [
                _graph(
                    "Pending",
                    own("Pending", "Maximum", "rows"),
                    right=[own("OldestPending", "Maximum", "age of the oldest, seconds")],
                ),
                self._waiting,
            ],
            "How fast?": [
                _graph(
                    "Time to answer, ms",
                    *(own("Latency", stat, f"receiver {stat}") for stat in ("p50", "p99")),
                    metrics.gateway("Latency", "p99", "gateway p99, cold starts included"),
                ),
                _graph(
                    "From arrival to the bus, ms",
                    *(own("PublishDelay", stat, stat) for stat in ("p50", "p99", "Maximum")),
                ),
            ],
        }
        self.dashboard = cloudwatch.Dashboard(
            scope,
            "Dashboard",
            dashboard_name=f"{name}-{self._stack.region}",  # must be unique across regions
            default_interval=Duration.hours(3),
        )
        for question, widgets in sections.items():
            heading = cloudwatch.TextWidget(markdown=f"## {question}", width=24, height=1)
            self.dashboard.add_widgets(heading, *widgets)

    def add_subscription(self, name: str, queue_name: str) -> None:
        """Add a subscription's dead-letter queue to the dashboard.

        `queue_name` must be plain text. A reference to a queue in another stack would make the two
        stacks depend on each other.
        """
        self._waiting.add_left_metric(dead_letters(queue_name, f"dead letters of {name}"))


def _graph(title: str, *left: cloudwatch.IMetric, **more: Any) -> cloudwatch.GraphWidget:
    axis = cloudwatch.YAxisProps(min=0, show_units=False)
    right_axis = axis if "right" in more else None
    return cloudwatch.GraphWidget(
        title=title, left=list(left), width=12, left_y_axis=axis, right_y_axis=right_axis, **more
    )


def _table(title: str, group: logs.LogGroup, query: str, width: int = 24) -> cloudwatch.IWidget:
    names = [group.log_group_name]
    return cloudwatch.LogQueryWidget(
        title=title, log_group_names=names, query_string=query, width=width
    )


def save_story(scope: Construct, id: str, folder: str, consumer: str, groups: list[str]) -> None:
    """Save a Logs Insights query that follows one delivery from the receiver to a consumer."""
    name = shorten(f"{folder}/{STORY_QUERY} to {consumer}", 255)
    logs.CfnQueryDefinition(scope, id, name=name, query_string=_WHOLE_STORY, log_group_names=groups)


def save_queries(scope: Construct, folder: str, log_groups: LogGroups) -> None:
    receiver = log_groups.receiver.log_group_name
    sweeper = log_groups.sweeper.log_group_name
    events = log_groups.events.log_group_name
    for id, title, query, groups in (
        ("StoryQuery", STORY_QUERY, _STORY, [receiver, sweeper, events]),
        ("TimelineQuery", TIMELINE_QUERY, _TIMELINE, [events]),
        ("RefusalsQuery", REFUSALS_QUERY, _REFUSALS, [receiver]),
        ("SummaryQuery", SUMMARY_QUERY, _SUMMARY, [sweeper]),
    ):
        name = f"{folder}/{title}"
        logs.CfnQueryDefinition(scope, id, name=name, query_string=query, log_group_names=groups)
