"""An HTTP server on loopback that invokes a handler as API Gateway's HTTP API does."""

import base64
import json
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BufferedIOBase
from typing import Any

from votinova_receiver.settings import ROUTE_PATH

from ..errors import UserError
from ..sending import http

MAX_PAYLOAD = 10 * 1024 * 1024
Json = dict[str, Any]


def to_event(headers: Iterable[tuple[str, str]], body: bytes, source_ip: str) -> Json:
    joined: dict[str, str] = {}
    for name, value in headers:
        key = name.lower()
        joined[key] = f"{joined[key]},{value}" if key in joined else value
    return {
        "version": "2.0",
        "routeKey": f"POST {ROUTE_PATH}",
        "rawPath": ROUTE_PATH,
        "headers": joined,
        "requestContext": {
            "requestId": str(uuid.uuid4()),
            "stage": "$default",
            "http": {"method": "POST", "path": ROUTE_PATH, "sourceIp": source_ip},
        },
        "body": base64.b64encode(body).decode(),
        "isBase64Encoded": True,
    }


class _BadRequest(Exception):
    """Its arguments are the status and the message."""


def _read_body(headers: Message, stream: BufferedIOBase) -> bytes:
    if "chunked" not in headers.get("Transfer-Encoding", "").lower():
        return _read(stream, headers.get("Content-Length", "0"), 10, MAX_PAYLOAD)
    body = bytearray()
    while chunk := _read(
        stream,
        stream.readline(200).decode("latin-1").partition(";")[0],
        16,
        MAX_PAYLOAD - len(body),
    ):
        body += chunk
        stream.readline(2)
    while stream.readline(10_000).strip():  # trailers
        pass
    return bytes(body)


def _read(stream: BufferedIOBase, length: str, base: int, most: int) -> bytes:
    try:
        size = int(length, base)
    except ValueError:
        raise _BadRequest(400, "The body's length is not a number.") from None
    if size > most:
        raise _BadRequest(413, "Request Entity Too Large")
    if size < 0 or len(data := stream.read(size)) < size:
        raise _BadRequest(400, "The body ended early.")
    return data


@contextmanager
def serve(port: int, invoke: Callable[[Json], Json]) -> Iterator[str]:
    """Serve in the background, and give the route's URL. Port 0 takes any free one."""

    class Gateway(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"  # for Expect: 100-continue
        disable_nagle_algorithm = True
        timeout = 30

        def do_POST(self) -> None:
            try:
                body = _read_body(self.headers, self.rfile)
            except _BadRequest as problem:
                return self.refuse(*problem.args)
            if self.command != "POST" or self.path.partition("?")[0] != ROUTE_PATH:
                return self.refuse(404, f"Not Found. The only route is POST {ROUTE_PATH}.")
            result = invoke(to_event(self.headers.items(), body, self.client_address[0]))
            return self.answer(result["statusCode"], result["body"])

        do_GET = do_PUT = do_PATCH = do_DELETE = do_POST

        def refuse(self, status: int, message: str) -> None:
            self.answer(status, json.dumps({"message": message}))

        def answer(self, status: int, body: str) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, format: str, *args: Any) -> None:
            """The receiver's own log line says more."""

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

        def handle_error(self, request: Any, client_address: Any) -> None:
            if not isinstance(sys.exception(), ConnectionError):  # the client hung up
                super().handle_error(request, client_address)

    try:
        server = Server((http.HOST, port), Gateway)
    except OSError as error:
        raise UserError(f"Can't listen on port {port}: {error.strerror}. Pass --port.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield http.url(server.server_port)
        finally:
            server.shutdown()
