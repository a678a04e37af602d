"""Consumers' source for a `World`. Each calls `act(step, event or session)` for its effect."""

ONE = "@once()\ndef handler(event): act('own', event)"
FRESH = "@once(max_age=timedelta(minutes=2))\ndef handler(event): act('own', event)"
WHOLE = "@once_per_session(after=AFTER)\ndef handler(session): act('whole', session)"
STEPS = """
@once(subscription="Mail")
def mail(event): act("mail", event)

@once(subscription="Bill")
def bill(event): act("bill", event)

@once_per_session(after=AFTER, subscription="Summary")
def summary(session): act("summary", session)
"""
PLAIN = STEPS + "def handler(payload, context): mail(payload, context); bill(payload, context)"
OWN = STEPS + "@once()\ndef handler(event): mail(event); bill(event)"
WITH_SUMMARY = STEPS + "@once()\ndef handler(event): summary(event)"
BY_HAND = """
from botocore.exceptions import ClientError
from votinova_receiver.consumer.table import default_client

def handler(payload, context):
    id = "@function#" + payload["detail"]["metadata"]["idempotency_key"]
    where = {"TableName": "receipts", "Key": {"id": {"S": id}}}
    if not default_client().get_item(**where):
        act("own", Event.parse(payload))
        receipt = where["Key"] | {"status": {"S": "COMPLETED"}}
        default_client().put_item(TableName="receipts", Item=receipt)
"""
