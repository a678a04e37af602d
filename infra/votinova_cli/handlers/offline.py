"""Keeps the handler's process away from AWS, under `dev`."""

import io
import os
import re
import sys
from collections.abc import Callable
from typing import Any

from botocore.awsrequest import AWSResponse
from botocore.handlers import BUILTIN_HANDLERS
from urllib3 import HTTPResponse

_DOMAINS = (".amazonaws.com", ".amazonaws.com.cn", ".amazonaws.eu", ".aws")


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
    # A process that the handler starts has no hook, so it gets an endpoint that leads nowhere.
    # This one doesn't see it, since putenv leaves os.environ alone.
    os.putenv("AWS_ENDPOINT_URL", "http://127.0.0.1:9")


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
