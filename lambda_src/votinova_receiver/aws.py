"""Settings for AWS clients, with time limits that fit inside the Lambda functions' timeouts."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, ConnectionClosedError, SSLError

T = TypeVar("T")
AWS_ERRORS = (BotoCoreError, ClientError)


class Timeouts(NamedTuple):
    connect: float
    read: float
    attempts: int


# One attempt only. If Secrets Manager doesn't answer, the receiver uses its cached signing keys.
SECRET = Timeouts(0.5, 1.0, attempts=1)
LEDGER = Timeouts(0.5, 1.5, attempts=2)
AUDIT = Timeouts(1.0, 3.0, attempts=2)
PUBLISH_AT_ONCE = Timeouts(0.3, 0.7, attempts=1)  # short, since Votinova awaits our HTTP response
# One attempt only, because retrying after a timeout could put a duplicate on the bus.
PUBLISH_LATER = Timeouts(1.0, 3.0, attempts=1)


def config(timeouts: Timeouts) -> Config:
    return Config(
        connect_timeout=timeouts.connect,
        read_timeout=timeouts.read,
        retries={"mode": "standard", "total_max_attempts": timeouts.attempts},
        tcp_keepalive=True,
        # A fixed user agent saves botocore from building one for each call.
        user_agent="votinova-receiver",
        # botocore's validation errors would put the delivery's body in the log. AWS still validates
        # the parameters.
        parameter_validation=False,
    )


def reconnecting(call: Callable[[], T]) -> T:
    """Make an AWS call, and repeat it once if the connection turns out to be closed.

    Lambda closes idle connections. A call that timed out is not repeated, because AWS may still be
    processing it.
    """
    try:
        return call()
    except (ConnectionClosedError, SSLError):
        return call()


def error_code(error: BaseException) -> str:
    if isinstance(error, ClientError):
        return str(error.response.get("Error", {}).get("Code") or "ClientError")
    return type(error).__name__
