"""`once` under Lambda's own runtime client, which sets no `_HANDLER`."""

import json
import os
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue

import pytest
from botocore.exceptions import ClientError

from tests.support import memory_aws
from votinova_receiver.testing import make_event

pytest.importorskip("awslambdaric")
SOURCE = """
from votinova_receiver import once

@once()
def handler(event):
    print("acted on", event.delivery_id, event.data["needed"])
"""


class RuntimeApiAndTable(BaseHTTPRequestHandler):
    def do_GET(self):
        deadline = str(int(time.time() + 30) * 1000)
        headers = {"Lambda-Runtime-Aws-Request-Id": "r", "Lambda-Runtime-Deadline-Ms": deadline}
        headers |= {
            "Lambda-Runtime-Invoked-Function-Arn": "arn",
            "Content-Type": "application/json",
        }
        self.answer(200, self.server.events.get(), headers)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if not (target := self.headers["X-Amz-Target"]):
            self.server.endings.put(self.path.rpartition("/")[2])
            return self.answer(202, {})
        table = self.server.table
        calls = {"GetItem": table.get_item, "PutItem": table.put_item, "Scan": table.scan}
        try:
            return self.answer(200, calls[target.partition(".")[2]](**json.loads(body)))
        except ClientError as error:
            return self.answer(400, error.response | {"__type": error.response["Error"]["Code"]})

    def answer(self, status, content, headers=None):
        body = json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": str(len(body)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)


@pytest.mark.slow
def test_the_handler_that_the_synth_names_writes_receipts_and_drops_a_duplicate(tmp_path):
    (tmp_path / "reports.py").write_text(SOURCE)
    server = ThreadingHTTPServer(("127.0.0.1", 0), RuntimeApiAndTable)
    server.events, server.endings = SimpleQueue(), SimpleQueue()
    server.table, address = memory_aws.DynamoDB(keys=("id",)), f"127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    good = make_event("report.ready", delivery_id="a", needed=1)
    for event in (good, good, make_event("report.ready")):
        server.events.put(event)
    environment = os.environ | {
        "AWS_LAMBDA_RUNTIME_API": address,
        "AWS_ENDPOINT_URL": f"http://{address}",
        "AWS_LAMBDA_FUNCTION_NAME": "reports",
        "VOTINOVA_HANDLER": "reports.handler",
        "VOTINOVA_IDEMPOTENCY_TABLE": "receipts",
        "VOTINOVA_SUBSCRIPTIONS": "Reports",
    }
    command = [sys.executable, "-m", "awslambdaric", "reports.handler"]
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE
    ) as runtime:
        try:
            endings = [server.endings.get(timeout=60) for _ in range(3)]
        finally:
            runtime.kill()
            server.shutdown()
        assert runtime.stdout.read().count(b"acted on a") == 1
    assert endings == ["response", "response", "error"]
    receipts = [
        item for item in server.table.items.values() if item.get("role") == {"S": "receipt"}
    ]
    assert sorted(item["status"]["S"] for item in receipts) == ["COMPLETED", "INPROGRESS"]
