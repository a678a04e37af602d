import json
import os
import shlex
import subprocess
import sys
import threading
from pathlib import Path

import botocore
import pytest

from benchmarks.stub import Stub
from tests.support.pages import blocks
from tests.support.rig import ROOT, UNVALIDATED

OTHER_APP = """
from aws_cdk import App, Stack, aws_sqs
from votinova_cdk import VotinovaReceiver

app = App(outdir="out")
stack = Stack(app, "Shop")
VotinovaReceiver(stack, "Polls").subscribe("All", events=["*"], target=aws_sqs.Queue(stack, "Q"))
app.synth()
"""


@pytest.mark.slow
def test_the_wheel_works_outside_the_checkout(tmp_path):
    def run(*command, cwd=tmp_path, succeeds=True, env=None):
        done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
        assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
        return done.stdout + done.stderr

    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    [wheel] = tmp_path.glob("*.whl")
    pins = [line for line in (ROOT / "requirements.txt").read_text().splitlines() if "==" in line]
    (tmp_path / "pins.txt").write_text("\n".join(pins))
    (tmp_path / "app.py").write_text(OTHER_APP)
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    scripts = tmp_path / "venv" / "bin"
    install = sys.executable, "-m", "uv", "pip", "install", "--python=venv", "-cpins.txt"

    run(*install, wheel)
    without_node = os.environ | {"PATH": str(scripts)}
    assert "Nothing lost" in run(scripts / "votinova-receiver", "demo", env=without_node)
    assert "needs the cdk extra" in run(
        scripts / "python", "-c", "import votinova_cdk", succeeds=False
    )

    run(*install, f"{wheel}[cdk]")
    run(scripts / "python", "app.py", env=os.environ | UNVALIDATED)
    template = json.loads((tmp_path / "out" / "Shop.template.json").read_text())
    assert "AWS::ApiGatewayV2::Api" in {each["Type"] for each in template["Resources"].values()}
    assert list(tmp_path.glob("out/asset.*/votinova_receiver/receiver_function.py"))


@pytest.mark.slow
def test_what_the_docs_bundle_into_an_image_runs_on_the_runtimes_boto3(tmp_path):
    [command] = (each for each in blocks("docs/advanced-consumers.md", "sh") if "--no-deps" in each)
    words = shlex.split(command.replace("path/to/clone", str(ROOT)))
    subprocess.run([sys.executable, "-m", *words], cwd=tmp_path, check=True)
    bundle = tmp_path / words[words.index("--target") + 1]
    assert f"COPY {bundle.name}/ " in blocks("docs/advanced-consumers.md", "dockerfile")[0]
    assert [
        it.name for it in bundle.iterdir() if not it.name.startswith(("votinova_", "bin"))
    ] == []
    for name in ("boto3", "botocore", "dateutil", "jmespath", "s3transfer", "tzdata", "urllib3"):
        (bundle / name).symlink_to(Path(botocore.__file__).parent.with_name(name))
    code = (
        "from votinova_receiver import once, testing\n"
        "once(table='records', subscription='S')(print)(testing.make_event('x'), None)"
    )
    with Stub() as stub:
        threading.Thread(target=stub.serve_forever, daemon=True).start()
        printed = subprocess.check_output(
            [sys.executable, "-S", "-c", code], cwd=bundle, env=os.environ | stub.environment
        )
        stub.shutdown()
    assert b'"outcome": "done"' in printed
