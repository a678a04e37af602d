"""A profile means what it means to the AWS CLI."""

import json
import ssl
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from botocore import credentials

from benchmarks.certificate import write_certificate
from tests.support.deployed import checks
from tests.support.memory_aws import error
from votinova_cli.deployed.deployment import StackChoice, find

ROLE = """
[profile base]
aws_access_key_id = base
aws_secret_access_key = base
[profile staging]
source_profile = base
role_arn = arn:aws:iam::123456789012:role/operator
mfa_serial = arn:aws:iam::123456789012:mfa/me
"""


@pytest.fixture
def configure(deployed, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    return (tmp_path / "config").write_text


@pytest.fixture
def prompts(configure, monkeypatch):
    configure(ROLE)
    asked, start = [], credentials.AssumeRoleProvider.__init__

    def start_with_prompter(self, *given, **named):
        start(self, *given, **named, prompter=lambda text: asked.append(text) or "123456")

    monkeypatch.setattr(credentials.AssumeRoleProvider, "__init__", start_with_prompter)
    return asked


def test_one_mfa_code_serves_two_commands(cli, prompts, tmp_path):
    assert [cli("deliveries", "list", "--profile", "staging").code for _ in range(2)] == [0, 0]
    assert (len(prompts), len(list(tmp_path.glob(".aws/cli/cache/*.json")))) == (1, 1)


def test_a_used_code_isnt_blamed_on_the_grants(cli, prompts, break_call):
    break_call("AssumeRole", error("AccessDenied"))
    done = cli("deliveries", "list", "--profile", "staging")
    assert (done.code, "grant_read" in done.err, "credentials" in done.err) == (2, False, True)


def test_a_profiles_retries_apply(configure):
    configure(ROLE.replace("[profile staging]", "max_attempts = 9\n[profile staging]"))
    client = find(StackChoice(profile="base")).aws.dynamodb
    assert client.meta.config.retries["total_max_attempts"] == 9


def test_a_profiles_certificates_apply_to_the_webhooks_url(cli, configure, tmp_path):
    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(200)
            self.end_headers()

    write_certificate(tmp_path)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
    configure(f"[profile office]\nca_bundle = {tmp_path / 'certificate.pem'}")
    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        send = ("send", "report.ready", "--url", f"https://127.0.0.1:{server.server_port}/")
        codes = [cli(*send).code, cli(*send, "--profile", "office").code]
        server.shutdown()
    assert codes == [2, 0]


def test_under_tail_the_handler_is_who_the_command_is_also_after_a_refresh(
    cli,
    deployed,
    configure,
    between_polls,
    tmp_path,
):
    """The shell's keys are another account's. The profile's are always about to expire."""
    (tmp_path / "keys.py").write_text("""
import datetime as d, json, pathlib
soon = (d.datetime.now(d.UTC) + d.timedelta(minutes=5)).isoformat()
key = pathlib.Path(__file__).with_name("key").read_text()
print(json.dumps({"Version": 1, "AccessKeyId": key, "SecretAccessKey": "s", "Expiration": soon}))
""")
    (tmp_path / "mine.py").write_text("""
import boto3, json, os
session = boto3.Session(profile_name="gone")  # as a .env file might say
def handler(event, context):
    key = session.get_credentials().access_key
    seen = [key, session.region_name, os.getenv("AWS_SESSION_TOKEN")]
    print(json.dumps(seen), file=open("seen", "a"))
""")
    (key := tmp_path / "key").write_text("first")
    configure(f"[profile staging]\ncredential_process = {sys.executable} {tmp_path / 'keys.py'}")
    between_polls(
        lambda: deployed.post("a"),
        lambda: [key.write_text("second"), (tmp_path / "mine.py").write_text("a draft")],
        lambda: deployed.post("b"),
    )
    done = cli("tail", "--profile", "staging", "--handler", f"{tmp_path}/mine.py:handler")
    assert (tmp_path / "seen").exists(), done.err
    seen = list(map(json.loads, (tmp_path / "seen").read_text().splitlines()))
    assert seen == [["first", "us-east-1", None], ["second", "us-east-1", None]]


def test_a_check_that_is_throttled_is_skipped(cli, deployed, break_call):
    break_call("DescribeAlarms", error("Throttling"))
    assert checks(cli("status", "--json"), "Alarms") == [("skipped", "couldn't run")]
