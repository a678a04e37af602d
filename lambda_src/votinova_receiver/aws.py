"""The functions' AWS clients, with time limits that fit inside the functions' timeouts."""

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


SECRET = Timeouts(0.5, 1.0, attempts=1)  # cached keys serve while it fails
LEDGER = Timeouts(0.5, 1.5, attempts=2)
AUDIT = Timeouts(1.0, 3.0, attempts=2)
PUBLISH_AT_ONCE = Timeouts(0.3, 0.7, attempts=1)  # the sender is waiting
PUBLISH_LATER = Timeouts(1.0, 3.0, attempts=1)  # a blind retry could put a second copy on the bus


def config(timeouts: Timeouts) -> Config:
    return Config(
        connect_timeout=timeouts.connect,
        read_timeout=timeouts.read,
        retries={"mode": "standard", "total_max_attempts": timeouts.attempts},
        tcp_keepalive=True,
        user_agent="votinova-receiver",  # botocore would put its own together for each call
        # AWS validates anyway, and botocore's own complaint would quote the body into the log.
        parameter_validation=False,
    )


def reconnecting(call: Callable[[], T]) -> T:
    """Make a call, and once more if its connection turns out to be closed.

    Lambda purges idle connections. A timeout gets no second try: its request may be at work.
    """
    try:
        return call()
    except (ConnectionClosedError, SSLError):
        return call()


def error_code(error: BaseException) -> str:
    if isinstance(error, ClientError):
        return str(error.response.get("Error", {}).get("Code") or "ClientError")
    return type(error).__name__
