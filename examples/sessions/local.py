"""For `votinova-receiver dev --handler examples.sessions.local:handler`."""

import os

from .consumer.sessions import dynamodb, handler

__all__ = ["handler"]

# Under `dev` all of AWS is emulated and starts empty, so the consumer's table has to be made.
os.environ["SESSIONS_TABLE"] = "sessions"
dynamodb().create_table(
    TableName="sessions",
    BillingMode="PAY_PER_REQUEST",
    KeySchema=[{"AttributeName": "session_id", "KeyType": "HASH"}],
    AttributeDefinitions=[{"AttributeName": "session_id", "AttributeType": "S"}],
)
