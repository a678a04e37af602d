"""An HTTP server on loopback that invokes a handler as API Gateway's HTTP API does."""

import base64
import json
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from votinova_receiver.settings import ROUTE_PATH

from ..errors import UserError
from . import address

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


@contextmanager
def serve(port: int, invoke: Callable[[Json], Json]) -> Iterator[str]:
    """Serve in the background, and give the route's URL. Port 0 takes any free one."""

    class Gateway(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            length = self.headers.get("Content-Length", "0")
            if "Transfer-Encoding" in self.headers or not length.isdecimal():
                return self.refuse(411, "Local mode needs a Content-Length.")
            if float(length) > MAX_PAYLOAD:
                return self.refuse(413, "Request Entity Too Large")
            body = self.rfile.read(int(length))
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
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, format: str, *args: Any) -> None:
            """The receiver's own log line says more."""

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    try:
        server = Server((address.HOST, port), Gateway)
    except OSError as error:
        raise UserError(f"Can't listen on port {port}: {error.strerror}. Pass --port.") from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield address.url(server.server_port)
        finally:
            server.shutdown()
