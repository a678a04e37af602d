"""A test to copy: the whole handler, under copies and disorder, with no AWS account."""

from collections.abc import Iterator

import boto3
import pytest
from moto import mock_aws

from votinova_receiver.testing import make_context, make_session, sandbox

from .consumer import sessions


@pytest.fixture(autouse=True)
def table(monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """moto stands in for the consumer's own table, and `sandbox` for the records of `once`."""
    monkeypatch.delenv("AWS_ENDPOINT_URL", raising=False)
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("SESSIONS_TABLE", "sessions")
    sessions.dynamodb.cache_clear()
    with mock_aws(), sandbox():
        boto3.client("dynamodb").create_table(
            TableName="sessions",
            BillingMode="PAY_PER_REQUEST",
            KeySchema=[{"AttributeName": "session_id", "KeyType": "HASH"}],
            AttributeDefinitions=[{"AttributeName": "session_id", "AttributeType": "S"}],
        )
        yield


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("missing", "state"),
    [([], "ended"), (["session.ended"], "live"), (["session.ended", "session.resumed"], "paused")],
)
def test_any_order_gives_the_same_state(seed: int, missing: list[str], state: str) -> None:
    for event in make_session("s1", questions=6, shuffle=True, repeat=True, seed=seed):
        if event["detail-type"] not in missing:
            sessions.handler(event, make_context())

    key = {"session_id": {"S": "s1"}}
    row = boto3.client("dynamodb").get_item(TableName="sessions", Key=key)["Item"]
    assert sessions.state(row) == state
