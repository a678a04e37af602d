"""A minimal fake of AWS on loopback, which answers both receivers and counts their calls."""

import json
import socket
import ssl
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import resources
from pathlib import Path
from typing import Any

from .certificate import write_certificate

SECRET = "whsec_benchmark"
Json = dict[str, Any]


class Stub(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls: list[str] = []
        self.items: dict[str, Json] = {}
        self.connections: set[socket.socket] = set()
        self.environment = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}"}

    def use_tls(self, work: Path) -> None:
        """Serve over TLS, with a self-signed certificate.

        The certificate is appended to botocore's whole CA bundle, so that clients spend as long
        loading the bundle as they would on Lambda.
        """
        write_certificate(work)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(work / "certificate.pem", work / "key.pem")
        self.socket = context.wrap_socket(self.socket, server_side=True)
        real = (resources.files("botocore") / "cacert.pem").read_bytes()
        (work / "bundle.pem").write_bytes(real + b"\n" + (work / "certificate.pem").read_bytes())
        self.environment = {
            "AWS_ENDPOINT_URL": f"https://127.0.0.1:{self.server_port}",
            "AWS_CA_BUNDLE": str(work / "bundle.pem"),
        }

    def close_connections(self) -> None:
        """Close every open connection, as Lambda does while a function is idle."""
        while self.connections:
            with suppress(OSError):
                self.connections.pop().shutdown(socket.SHUT_RDWR)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # an OSError is only a dropped connection
            super().handle_error(request, client_address)

    def answer(self, operation: str, request: Json) -> Json:
        self.calls.append(operation)
        match operation:
            case "GetSecretValue":
                return {"SecretString": SECRET, "VersionId": "v1", "CreatedDate": 1_700_000_000}
            case "PutEvents":
                return {"FailedEntryCount": 0, "Entries": [{"EventId": "1"}]}
            case "TransactWriteItems":
                item = request["TransactItems"][0]["Put"]["Item"]
                known = self.items.setdefault(item["pk"]["S"], item)
                if known is not item and "body" in item:
                    reasons = [{"Code": "ConditionalCheckFailed", "Item": known}, {"Code": "None"}]
                    return {
                        "__type": "TransactionCanceledException",
                        "CancellationReasons": reasons,
                    }
            case "GetItem" if request["Key"].get("id", {}).get("S") in self.items:
                return {"Item": self.items[request["Key"]["id"]["S"]]}
            case "Scan":
                return {"Count": 0}
            case "PutItem":
                item = request["Item"]
                known = self.items.setdefault(item["id"]["S"], item)
                if (
                    known is not item
                    and "attribute_not_exists(#id)" in request["ConditionExpression"]
                ):
                    done = known | {"status": {"S": "COMPLETED"}, "data": {"S": "{}"}}
                    return {"__type": "ConditionalCheckFailedException", "Item": done}
        return {}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Stub

    def do_POST(self) -> None:
        self.server.connections.add(self.connection)
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = self.server.answer(self.headers["X-Amz-Target"].partition(".")[2], request)
        body = json.dumps(answer).encode()
        self.send_response(400 if "__type" in answer else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Turn off the server's access log."""
