"""An HTTP server that invokes a handler as API Gateway's HTTP API does."""

import base64
import logging
import socket
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from werkzeug import Request, Response
from werkzeug.serving import make_server

from votinova_receiver.settings import ROUTE_PATH

from ..errors import UserError
from ..sending import http

MAX_PAYLOAD = 10 * 1024 * 1024
Json = dict[str, Any]


def to_event(
    headers: Iterable[tuple[str, str]],
    body: bytes,
    source_ip: str | None,
    method: str = "POST",
    path: str = ROUTE_PATH,
) -> Json:
    """Convert an HTTP request to the event that API Gateway would pass to Lambda.

    As in the deployed API, every request except a POST to the webhook's path gets the route
    `$default`.
    """
    is_webhook_route = method == "POST" and path == ROUTE_PATH
    return {
        "version": "2.0",
        "routeKey": f"POST {ROUTE_PATH}" if is_webhook_route else "$default",
        "rawPath": path,
        "headers": {name.lower(): value for name, value in headers},
        "requestContext": {
            "requestId": str(uuid.uuid4()),
            "stage": "$default",
            "http": {"method": method, "path": path, "sourceIp": source_ip},
        },
        "body": base64.b64encode(body).decode(),
        "isBase64Encoded": True,
    }


@contextmanager
def serve(port: int, invoke: Callable[[Json], Json], host: str = http.HOST) -> Iterator[str]:
    """Serve in a background thread, and yield the webhook's URL. Port 0 picks any free port."""

    @Request.application
    def gateway(request: Request) -> Response:
        request.max_content_length = MAX_PAYLOAD
        body = request.get_data()
        event = to_event(request.headers, body, request.remote_addr, request.method, request.path)
        result = invoke(event)
        return Response(result["body"], result["statusCode"], mimetype="application/json")

    # Turn off Werkzeug's access log, because the receiver logs each request in more detail.
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    # Open the socket here, because Werkzeug would exit the process if the port were taken.
    try:
        listener = socket.create_server((host, port))
    except OSError as error:
        fix = "Pass another --port, or an IPv4 address of this machine as --host."
        raise UserError(f"Can't listen on {host}, port {port}: {error.strerror}. {fix}") from None
    with listener, make_server(host, 0, gateway, True, fd=listener.fileno()) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield http.url(server.port, http.HOST if host == "0.0.0.0" else host)
        finally:
            server.shutdown()
