"""Decides who the handler's process is on AWS, and under `dev` keeps it away from there."""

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
    """Whichever profile the handler or its `.env` names, boto3 gets these keys and settings."""

    def fetch() -> dict[str, Any]:
        # Keys that are about to expire make botocore fetch them anew for each call.
        given, soon = identity(), datetime.now(UTC) + timedelta(minutes=1)
        return {
            "access_key": given["AWS_ACCESS_KEY_ID"],
            "secret_key": given["AWS_SECRET_ACCESS_KEY"],
            "token": given.get("AWS_SESSION_TOKEN"),
            "expiry_time": soon.isoformat(),
        }

    def credentials(session: Any) -> Any:
        """Keys that the handler passes itself, as those of a role that it assumed, still count."""
        return session._credentials or DeferredRefreshableCredentials(fetch, "env")

    patch.object(Session, "get_scoped_config", lambda _: settings).start()
    patch.object(Session, "get_credentials", credentials).start()


def send_aws_calls_to(answer: Callable[..., Any]) -> None:
    """A hook catches every boto3 client, where an endpoint in the environment can be overridden."""

    def send(request: Any, **_: Any) -> AWSResponse | None:
        body = request.body.read() if hasattr(request.body, "read") else request.body
        if (answered := answer(request.method, request.url, dict(request.headers), body)) is None:
            request.reset_stream()
            return None  # not AWS, but perhaps an emulator of the user's own
        status, headers, content = answered
        raw = HTTPResponse(io.BytesIO(content), preload_content=False)
        return AWSResponse(request.url, status, headers, raw)

    BUILTIN_HANDLERS.append(("before-send", send))
    sys.addaudithook(_refuse_aws)

    # A program that the handler starts has no hook, so it inherits an endpoint that leads nowhere.
    # Here, botocore must overlook that one, since the emulator goes by AWS's host names.
    os.environ["AWS_ENDPOINT_URL"] = _NOWHERE
    choose = ClientArgsCreator._compute_configured_endpoint_url  # type: ignore[attr-defined]

    def endpoint(*given: Any, **named: Any) -> Any:
        return None if (url := choose(*given, **named)) == _NOWHERE else url

    patch.object(ClientArgsCreator, choose.__name__, endpoint).start()


def _refuse_aws(event: str, arguments: tuple[Any, ...]) -> None:
    """Any other library is stopped when it looks the host up, or asks a proxy for it."""
    host = ""
    if event == "socket.getaddrinfo":
        host = str(arguments[0]).rstrip("'.")
    elif event == "http.client.send" and isinstance(arguments[1], bytes):
        tunnel = re.match(rb"CONNECT ([\w.-]+)", arguments[1])
        host = tunnel[1].decode() if tunnel else ""
    if host.endswith(_DOMAINS):
        raise OSError(f"`dev` lets no call reach {host}. It emulates AWS for boto3.")
