"""Just enough AWS, on loopback, to answer both receivers and count their calls."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

SECRET = "whsec_benchmark"
Json = dict[str, Any]


class Stub(ThreadingHTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.calls: list[str] = []
        self.items: dict[str, Json] = {}

    def answer(self, operation: str, request: Json) -> Json:
        self.calls.append(operation)
        match operation:
            case "GetSecretValue":
                return {"SecretString": SECRET, "VersionId": "v1", "CreatedDate": 1_700_000_000}
            case "PutEvents":
                return {"FailedEntryCount": 0, "Entries": [{"EventId": "1"}]}
            case "TransactWriteItems":
                item = request["TransactItems"][0]["Put"]["Item"]
                if (known := self.items.setdefault(item["pk"]["S"], item)) is not item:
                    reasons = [{"Code": "ConditionalCheckFailed", "Item": known}, {"Code": "None"}]
                    return {
                        "__type": "TransactionCanceledException",
                        "CancellationReasons": reasons,
                    }
            case "TransactGetItems":
                return {"Responses": [{}] * len(request["TransactItems"])}
            case "PutItem":
                item = request["Item"]
                known = self.items.setdefault(item["id"]["S"], item)
                if known is not item and "ConditionExpression" in request:
                    done = known | {"status": {"S": "COMPLETED"}, "data": {"S": "{}"}}
                    return {"__type": "ConditionalCheckFailedException", "Item": done}
        return {}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Stub

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer = self.server.answer(self.headers["X-Amz-Target"].partition(".")[2], request)
        body = json.dumps(answer).encode()
        self.send_response(400 if "__type" in answer else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing to log."""
