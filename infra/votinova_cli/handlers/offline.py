"""Keeps the handler's process away from AWS, under `dev`."""

import io
import os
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
    # Any other library is stopped when it looks the host up, which a proxy would do in its place.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    os.environ["no_proxy"] = (
        direct if direct == "*" else ",".join(filter(None, [direct, *_DOMAINS]))
    )
    sys.addaudithook(_refuse_aws)


def _refuse_aws(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "socket.getaddrinfo" and str(arguments[0]).rstrip("'.").endswith(_DOMAINS):
        raise OSError(f"`dev` lets no call reach {arguments[0]}. It emulates AWS for boto3.")
