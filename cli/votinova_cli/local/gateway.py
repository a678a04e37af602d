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
    """As in the deployed API, the route `$default` gets every request but the webhook's own."""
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
    """Serve in the background, and give the route's URL. Port 0 takes any free one."""

    @Request.application
    def gateway(request: Request) -> Response:
        request.max_content_length = MAX_PAYLOAD
        body = request.get_data()
        event = to_event(request.headers, body, request.remote_addr, request.method, request.path)
        result = invoke(event)
        return Response(result["body"], result["statusCode"], mimetype="application/json")

    logging.getLogger("werkzeug").setLevel(logging.ERROR)  # the receiver's own line says more
    try:  # Werkzeug would exit the process if the port were taken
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
