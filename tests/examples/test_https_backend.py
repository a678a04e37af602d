import json
import os
import subprocess
import sys

import pytest

from tests.support.processes import dev, run
from tests.support.rig import ROOT
from votinova_cli.sending import http

pytestmark = pytest.mark.slow


@pytest.fixture
def backend(tmp_path):
    command = [sys.executable, ROOT / "examples/https_backend/backend.py", "0", tmp_path / "db"]
    environment = os.environ | {"BACKEND_TOKEN": "older local"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        process.url = process.stdout.readline().split()[-1]
        yield process
        process.kill()


def test_the_example_backend_counts_each_delivery_once_under_dev(backend):
    with dev("--json", "--forward-to", backend.url, "--header", "X-Api-Key: local") as server:
        send = ("send", "question.closed", "--url", server.url, "--data", '{"session_id": "s"}')
        run(*send)
        assert backend.stdout.readline() == "session 's' has closed 1\n"

        copy = server.out
        headers = {"Idempotency-Key": json.loads(copy)["detail"]["metadata"]["idempotency_key"]}
        assert http.post(backend.url, copy.encode(), headers)[0] == 403
        assert http.post(backend.url, copy.encode(), headers | {"X-Api-Key": "local"})[0] == 204
        assert backend.stdout.readline() == "duplicate\n"

        run(*send)
        assert backend.stdout.readline() == "session 's' has closed 2\n"
