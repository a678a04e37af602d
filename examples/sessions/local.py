"""Runs the example's consumer locally, and creates the table that the consumer needs.

Usage: votinova-receiver dev --handler examples.sessions.local:handler
"""

import os

from .consumer.sessions import dynamodb, handler

__all__ = ["handler"]

# Under `dev`, AWS is emulated and starts empty, so the consumer's table has to be created. After a
# reload, the table already exists.
os.environ["SESSIONS_TABLE"] = "sessions"
if "sessions" not in dynamodb().list_tables()["TableNames"]:
    dynamodb().create_table(
        TableName="sessions",
        BillingMode="PAY_PER_REQUEST",
        KeySchema=[{"AttributeName": "session_id", "KeyType": "HASH"}],
        AttributeDefinitions=[{"AttributeName": "session_id", "AttributeType": "S"}],
    )
