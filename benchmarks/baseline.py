"""A receiver written as Powertools' tutorials suggest. It is only the benchmark's baseline."""

import hmac
import json
import os
from typing import Any

import boto3
from aws_lambda_powertools import Logger, Metrics
from aws_lambda_powertools.event_handler import APIGatewayHttpResolver
from aws_lambda_powertools.event_handler.exceptions import UnauthorizedError
from aws_lambda_powertools.utilities import parameters
from aws_lambda_powertools.utilities.idempotency import (
    DynamoDBPersistenceLayer,
    IdempotencyConfig,
    idempotent_function,
)

app = APIGatewayHttpResolver()
logger = Logger()
metrics = Metrics(namespace="Baseline")
events = boto3.client("events")
config = IdempotencyConfig(event_key_jmespath="id")
store = DynamoDBPersistenceLayer(os.environ["VOTINOVA_TABLE"])


@idempotent_function(data_keyword_argument="delivery", persistence_store=store, config=config)  # type: ignore[untyped-decorator]
def publish(delivery: dict[str, str]) -> dict[str, str]:
    entry: Any = {
        "EventBusName": os.environ["VOTINOVA_BUS"],
        "Source": "votinova",
        "DetailType": json.loads(delivery["body"])["event"],
        "Detail": delivery["body"],
    }
    events.put_events(Entries=[entry])
    return {"status": "accepted"}


@app.post("/webhooks/votinova")
def receive() -> Any:
    headers = app.current_event.headers
    body = app.current_event.decoded_body or ""
    secret = str(parameters.get_secret(os.environ["VOTINOVA_SECRET_ARN"], max_age=60))
    signed = f"{headers['x-votinova-timestamp']}.{body}".encode()
    expected = hmac.new(secret.encode(), signed, "sha256").hexdigest()
    if not hmac.compare_digest(expected, headers["x-votinova-signature"]):
        raise UnauthorizedError("bad signature")
    result = publish(delivery={"id": headers["x-votinova-delivery-id"], "body": body})
    logger.info("request", delivery_id=headers["x-votinova-delivery-id"])
    metrics.add_metric("Accepted", "Count", 1)
    return result


@logger.inject_lambda_context
@metrics.log_metrics
def handler(event: dict[str, Any], context: Any) -> dict[str, Any]:
    config.register_lambda_context(context)
    return app.resolve(event, context)
