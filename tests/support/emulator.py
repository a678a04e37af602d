"""An AWS account on loopback: ministack over TLS, with IAM enforced."""

import http.client
import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from urllib.parse import urlsplit

import boto3

from benchmarks.certificate import write_certificate
from tests.support.rig import COMMAND, ROOT, UNVALIDATED, wait_for

ACCOUNT, REGION = "000000000000", "us-east-1"


class Account:
    def __init__(self, work):
        self.work, self.certificate = work, str(work / "certificate.pem")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url, self._clients = f"https://127.0.0.1:{self.port}", {}
        trust = dict.fromkeys(
            ("AWS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"), self.certificate
        )
        self.environment = (
            os.environ
            | trust
            | UNVALIDATED
            | {
                "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
                "AWS_ACCESS_KEY_ID": "test",
                "AWS_SECRET_ACCESS_KEY": "test",
                "AWS_ENDPOINT_URL": self.url,
                "AWS_ENDPOINT_URL_S3": self.url,
                "CDK_HOME": str(work / "cdk-home"),
            }
        )

    def client(self, service):
        if service not in self._clients:
            session = boto3.Session("test", "test", region_name=REGION)
            client = session.client(service, endpoint_url=self.url, verify=self.certificate)
            self._clients[service] = client
        return self._clients[service]

    def reach_the_package_index(self):
        """uv would trust only the emulator. The CDK and boto3 read other variables."""
        del self.environment["SSL_CERT_FILE"]
        self.environment = os.environ | self.environment

    def bootstrap(self):
        self.cdk("bootstrap", f"aws://{ACCOUNT}/{REGION}", cwd=self.work)  # away from the app

    def cdk(self, *arguments, cwd=ROOT):
        cdk = ROOT / "node_modules" / ".bin" / "cdk"
        command = [cdk, *arguments, "--no-notices", "--output", self.work / "cdk.out"]
        done = subprocess.run(
            command, cwd=cwd, env=self.environment, capture_output=True, text=True, timeout=600
        )
        assert done.returncode == 0, done.stdout + done.stderr

    def deploy(self, *arguments):
        outputs = self.work / "outputs.json"
        self.cdk(
            "deploy", "--all", "--require-approval=never", f"--outputs-file={outputs}", *arguments
        )
        return json.loads(outputs.read_text())

    def command(self, role, *arguments, stdin=""):
        """Run votinova-receiver with no more rights than a role has."""
        keys = self.client("sts").assume_role(RoleArn=role, RoleSessionName="operator")[
            "Credentials"
        ]
        environment = self.environment | {
            "AWS_ACCESS_KEY_ID": keys["AccessKeyId"],
            "AWS_SECRET_ACCESS_KEY": keys["SecretAccessKey"],
            "AWS_SESSION_TOKEN": keys["SessionToken"],
        }
        return subprocess.run(
            [COMMAND, *arguments],
            env=environment,
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def post(self, url, event):
        """Send what `tests.rig.request` describes to a deployed API, by its host name."""
        parts = urlsplit(url)
        host = f"{parts.hostname.partition('.')[0]}.execute-api.localhost:{self.port}"
        context = ssl.create_default_context(cafile=self.certificate)
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self.port, context=context, timeout=60
        )
        headers = event["headers"] | {"Host": host, "Content-Type": "application/json"}
        connection.request("POST", parts.path, event["body"].encode(), headers)
        with connection.getresponse() as response:
            body = json.load(response)
            return response.status, body.get("status") or body.get("error") or body


@contextmanager
def https_server(account):
    """A backend on loopback, under the certificate that the account trusts."""

    class Backend(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            self.server.requests.append((self.headers, json.loads(body)))
            self.send_response(204)
            self.end_headers()

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(account.certificate, account.work / "key.pem")
    with HTTPServer(("127.0.0.1", 0), Backend) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.requests, server.url = [], f"https://127.0.0.1:{server.server_port}/events"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@contextmanager
def api_proxy(account):
    """The settings under which a command reaches a deployed URL, whose host no DNS knows."""

    class Proxy(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"])).decode()
            signed = {name: value for name, value in self.headers.items() if "Votinova" in name}
            status, word = account.post(self.path, {"headers": signed, "body": body})
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps({"status": word}).encode())

    with HTTPServer(("127.0.0.1", 0), Proxy) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield {"http_proxy": f"http://127.0.0.1:{server.server_port}", "no_proxy": "127.0.0.1"}
        server.shutdown()


@contextmanager
def running(work):
    account = Account(work)
    write_certificate(work)
    command = [
        ROOT / ".venv-ministack" / "bin" / "python",
        Path(__file__).with_name("serve_ministack.py"),
    ]
    command += [f"--bind=127.0.0.1:{account.port}", f"--certfile={account.certificate}"]
    command += [f"--keyfile={work / 'key.pem'}"]
    environment = account.environment | {
        "GATEWAY_PORT": str(account.port),
        "AUTH": "true",
        "IOT_MTLS_ENABLED": "0",
        "SFTP_ENABLED": "0",
        "TMPDIR": str(work),
    }
    with (work / "ministack.log").open("w") as log:
        server = subprocess.Popen(
            command, cwd=work, env=environment, stdout=log, stderr=log, start_new_session=True
        )
    try:
        wait_for(lambda: _listening(account.port))
        yield account
    finally:
        os.killpg(server.pid, signal.SIGKILL)  # its function workers too
        server.wait()


def _listening(port):
    with socket.socket() as connection:
        return connection.connect_ex(("127.0.0.1", port)) == 0
