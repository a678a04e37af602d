"""Gives the handler its AWS credentials. For the `dev` command, also blocks calls to real AWS."""

import io
import os
import re
import sys
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import Any
from unittest.mock import patch

from botocore.args import ClientArgsCreator
from botocore.awsrequest import AWSResponse
from botocore.credentials import DeferredRefreshableCredentials
from botocore.handlers import BUILTIN_HANDLERS
from botocore.session import Session
from urllib3 import HTTPResponse

from .loader import DEAD_END

_NOWHERE = f"http://{DEAD_END}"
_DOMAINS = (".amazonaws.com", ".amazonaws.com.cn", ".amazonaws.eu", ".aws")


def act_as(identity: Callable[[], dict[str, str]], settings: dict[str, Any]) -> None:
    """Make boto3 use these credentials and settings, whichever profile the handler asks for."""

    def fetch() -> dict[str, Any]:
        # botocore refreshes credentials that are about to expire. Set a one-minute expiry, so that
        # botocore calls `identity` again before every AWS call.
        soon = datetime.now(UTC) + timedelta(minutes=1)
        given = identity()
        return {
            "access_key": given["AWS_ACCESS_KEY_ID"],
            "secret_key": given["AWS_SECRET_ACCESS_KEY"],
            "token": given.get("AWS_SESSION_TOKEN"),
            "expiry_time": soon.isoformat(),
        }

    def credentials(session: Any) -> Any:
        """Return the credentials that the handler set. By default, ask the parent process."""
        return session._credentials or DeferredRefreshableCredentials(fetch, "env")

    patch.object(Session, "get_scoped_config", lambda _: settings).start()
    patch.object(Session, "get_credentials", credentials).start()


def send_aws_calls_to(answer: Callable[..., Any]) -> None:
    """Route every boto3 call to the function `answer`, and block other libraries' calls to AWS."""

    def send(request: Any, **_: Any) -> AWSResponse | None:
        body = request.body.read() if hasattr(request.body, "read") else request.body
        answered = answer(request.method, request.url, dict(request.headers), body)
        if answered is None:
            request.reset_stream()
            # The URL isn't an AWS host (it may be the user's own emulator), so let botocore send
            # the request as usual.
            return None
        status, headers, content = answered
        raw = HTTPResponse(io.BytesIO(content), preload_content=False)
        return AWSResponse(request.url, status, headers, raw)

    BUILTIN_HANDLERS.append(("before-send", send))
    sys.addaudithook(_refuse_aws)

    # The handler's subprocesses don't inherit `send`. Keep them away from AWS with an endpoint URL
    # on which nothing listens.
    os.environ["AWS_ENDPOINT_URL"] = _NOWHERE
    # This process must ignore AWS_ENDPOINT_URL, because moto recognises each service by its real
    # AWS host name.
    choose = ClientArgsCreator._compute_configured_endpoint_url  # type: ignore[attr-defined]

    def endpoint(*given: Any, **named: Any) -> Any:
        url = choose(*given, **named)
        return None if url == _NOWHERE else url

    patch.object(ClientArgsCreator, choose.__name__, endpoint).start()


def _refuse_aws(event: str, arguments: tuple[Any, ...]) -> None:
    """A `sys.addaudithook` hook that stops libraries other than boto3 from reaching AWS.

    It raises when a library resolves an AWS host name, or asks a proxy to connect to such a host.
    """
    host = ""
    if event == "socket.getaddrinfo":
        host = str(arguments[0]).rstrip("'.")
    elif event == "http.client.send" and isinstance(arguments[1], bytes):
        tunnel = re.match(rb"CONNECT ([\w.-]+)", arguments[1])
        host = tunnel[1].decode() if tunnel else ""
    if host.endswith(_DOMAINS):
        raise OSError(f"`dev` lets no call reach {host}. Use boto3 to call the emulated AWS.")
