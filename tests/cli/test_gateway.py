"""Local mode's HTTP server, and its stand-in for moto's transactions."""

import base64
import socket
import struct
import threading
from urllib.parse import urlsplit

import pytest

from tests.support.rig import SECRET, TIMESTAMP, body_of, request, wait_for
from votinova_cli.local import gateway
from votinova_cli.local.cloud import Cloud, LeanSession, emulated_aws

HEAD = b"POST /webhooks/votinova HTTP/1.1\r\nHost: x\r\n"


@pytest.fixture
def connect(capfd):
    bodies = []
    events = []
    threads = threading.active_count()

    def invoke(event):
        events.append(event)
        bodies.append(base64.b64decode(event["body"]))
        return {"statusCode": 200, "body": "{}"}

    with gateway.serve(0, invoke) as url:

        def connect():
            return socket.create_connection(("127.0.0.1", urlsplit(url).port), timeout=30)

        connect.bodies = bodies
        connect.events = events
        yield connect
    wait_for(lambda: threading.active_count() <= threads)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("rest", "status", "bodies"),
    [
        (b"Transfer-Encoding: chunked\r\n\r\n2\r\nab\r\n1\r\nc\r\n0\r\n\r\n", 200, [b"abc"]),
        (b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400, []),
        (b"Content-Length: 99999999\r\n\r\n", 413, []),
        (b"Content-Length: 9\r\n\r\nshort", 400, []),
        (b"Content-Length: -1\r\n\r\n", 200, [b""]),
    ],
    ids=range(5),
)
def test_the_gateway_passes_on_a_well_formed_body_and_refuses_a_malformed_body(
    connect, rest, status, bodies
):
    with connect() as client:
        client.sendall(HEAD + rest)
        client.shutdown(socket.SHUT_WR)
        assert client.makefile().readline().split()[1] == str(status)
    assert connect.bodies == bodies


def test_a_client_that_expects_100_continue_gets_it(connect):
    with connect() as client:
        client.sendall(HEAD + b"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
        assert client.recv(100).startswith(b"HTTP/1.1 100 ")
        client.sendall(b"{}")
        assert b"HTTP/1.1 200 " in client.makefile("rb").read()


def test_a_client_that_hangs_up_leaves_no_traceback(connect):
    with connect() as client:
        client.sendall(HEAD + b"Expect: 100-continue\r\nContent-Length: 2\r\n\r\n")
        client.recv(100)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    with connect() as client:
        client.sendall(HEAD + b"Content-Length: 4\r\n\r\nnext")
        assert client.recv(100).startswith(b"HTTP/1.1 200 ")
    assert connect.bodies == [b"next"]


@pytest.mark.parametrize(
    ("method", "path", "route"),
    [
        ("POST", "/webhooks/votinova", "POST /webhooks/votinova"),
        ("POST", "/webhooks/votinova/", "$default"),
        ("POST", "/", "$default"),
        ("GET", "/webhooks/votinova", "$default"),
    ],
)
def test_a_request_on_any_path_reaches_the_receiver(connect, method, path, route):
    with connect() as client:
        client.sendall(f"{method} {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
        assert client.recv(100).startswith(b"HTTP/1.1 200 ")
    [event] = connect.events
    assert (event["routeKey"], event["rawPath"]) == (route, path)
    assert event["requestContext"]["http"]["method"] == method


def test_single_writes_leave_the_same_ledger_as_motos_transactions():
    def play(session):
        now = TIMESTAMP
        with emulated_aws():
            cloud, answers = Cloud(SECRET, clock=lambda: now, session=session), []
            for name, body, signed_at in (
                ("a", "x", 0),
                ("a", "x", 0),
                ("a", "x", 50),
                ("b", "x", 0),
                ("a", "y", 0),
                ("c", "z", 0),
            ):
                answers.append(cloud.receive(request(name, body_of(body), TIMESTAMP + signed_at)))
                now += 40
            items = cloud.dynamodb.scan(TableName="local")["Items"]
        return answers, sorted(
            str(sorted((item | {"secret_version": 0}).items())) for item in items
        )

    entries = []
    assert play(LeanSession(entries.append)) == play(None)
    assert [each.detail_type for each in entries] == ["x", "z"]
