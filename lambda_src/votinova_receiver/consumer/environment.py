"""What `subscribe(consumer_api=True)` and Lambda tell a function."""

TABLE_VARIABLE = "VOTINOVA_IDEMPOTENCY_TABLE"
SUBSCRIPTION_VARIABLE = "VOTINOVA_SUBSCRIPTION"
RETENTION_VARIABLE = "VOTINOVA_RETENTION_DAYS"  # it bounds how long a session's events are kept
# All the function's subscriptions, with commas. It is set only if the table is the function's own.
SUBSCRIPTIONS_VARIABLE = "VOTINOVA_SUBSCRIPTIONS"
# The name of the function's own table. It identifies the Lambda, even after that has moved.
OWNER_VARIABLE = "VOTINOVA_CONSUMER"
# The queues, by ARN and with commas, whose mappings read a returned list of failures.
REPORTING_VARIABLE = "VOTINOVA_REPORTING_QUEUES"
# Lambda's handler setting is the last of these. A monitoring layer moves it to one of the others.
HANDLER_VARIABLES = (
    "VOTINOVA_HANDLER",
    "DD_LAMBDA_HANDLER",
    "ORIG_HANDLER",
    "SENTRY_INITIAL_HANDLER",
    "NEW_RELIC_LAMBDA_HANDLER",
    "_HANDLER",
)
