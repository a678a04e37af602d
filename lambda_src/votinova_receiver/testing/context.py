"""A stand-in for the context that Lambda passes to a handler."""

import sys
import time
import uuid
from datetime import UTC, datetime
from typing import NamedTuple


class Identity(NamedTuple):
    cognito_identity_id: str | None = None
    cognito_identity_pool_id: str | None = None


class Context:
    """Has every attribute and method of Lambda's."""

    def __init__(self, function_name: str, timeout: float) -> None:
        self.function_name = function_name
        self.function_version = "$LATEST"
        self.invoked_function_arn = (
            f"arn:aws:lambda:us-east-1:123456789012:function:{function_name}"
        )
        self.memory_limit_in_mb = "128"  # text, as in Lambda
        self.aws_request_id = str(uuid.uuid4())
        self.log_group_name = f"/aws/lambda/{function_name}"
        self.log_stream_name = f"{datetime.now(UTC):%Y/%m/%d}/[$LATEST]{uuid.uuid4().hex}"
        self.identity = Identity()
        self.client_context = None
        self.tenant_id = None
        self._deadline = time.monotonic() + timeout

    def get_remaining_time_in_millis(self) -> int:
        return int((self._deadline - time.monotonic()) * 1000)

    def log(self, message: object) -> None:
        sys.stdout.write(str(message))


def make_context(*, function_name: str = "local", timeout: float = 60) -> Context:
    """Make the context that Lambda passes to a handler.

    Args:
        function_name: In a `sandbox`, each function has its own records, as each has in AWS.
        timeout: The seconds from which `get_remaining_time_in_millis` counts down.
    """
    return Context(function_name, timeout)
