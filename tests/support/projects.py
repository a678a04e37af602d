"""Users' projects, whose packages come from wheels that the tests make, and the zips of them."""

import json
import os
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import botocore
from aws_cdk import App, Stack, Stage
from aws_cdk import aws_lambda as lambda_
from uv import find_uv_bin

from benchmarks.stub import Stub
from tests.support.synth import only, template
from votinova_cdk import ConsumerFunction
from votinova_cdk.resources import asset
from votinova_receiver.testing import make_event

ENTRY = "src/lms.py:handler"
FROM_WHEELS = "--no-index\n--find-links ../wheels\n"
THIS_PYTHON = lambda_.Runtime("python{}.{}".format(*sys.version_info), lambda_.RuntimeFamily.PYTHON)
_ON_LAMBDA = "awslambdaric boto3 botocore dateutil jmespath s3transfer simplejson tzdata urllib3"
# As on Lambda, the runtime's client is loaded first, and then the zip comes first on the path.
_START = """
import sys
handler, event, zip, layer, runtime = sys.argv[1:]
sys.path.append(runtime)
import awslambdaric.__main__, importlib, json, site, types
sys.path[:0] = [zip, layer]
module, _, name = handler.rpartition(".")
context = types.SimpleNamespace(function_name="Lms", get_remaining_time_in_millis=lambda: 9000)
getattr(importlib.import_module(module), name)(json.loads(event), context)
"""


def project(tmp_path, monkeypatch):
    (tmp_path / "one" / "wheels").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "one")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("UV_DEFAULT_INDEX", "http://127.0.0.1:9")
    monkeypatch.setenv("FORCE_COLOR", "1")  # as under the CDK's command line
    write({"src/lms.py": "def handler(event, context): pass"})


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content)


def make_wheel(name, tag="py3-none-any", requires="", version="1", more=None):
    """Its module holds its tag, and it has a command, into which uv writes a path."""
    info = f"{name}-{version}.dist-info"
    files = {
        f"{name}.py": f"# {tag}",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    } | (more or {})
    lines = [f"{path},,{len(text)}\n" for path, text in files.items()]
    files[f"{info}/RECORD"] = "".join(lines) + f"{info}/RECORD,,\n"
    with zipfile.ZipFile(f"wheels/{name}-{version}-{tag}.whl", "w") as wheel:
        for path, text in files.items():
            wheel.writestr(path, text)


def pyproject(name, *dependencies, more="", python=">=3.11"):
    head = f"[project]\nname = '{name}'\nversion = '1'\nrequires-python = '{python}'\n"
    return f"{head}dependencies = {list(dependencies)}\n{more}"


def library(folder, code="", *dependencies, python=">=3.11"):
    """uv has this backend built in, so the build needs no index."""
    name = Path(folder).name
    backend = "[build-system]\nrequires = ['uv_build']\nbuild-backend = 'uv_build'\n"
    return {
        f"{folder}/pyproject.toml": pyproject(name, *dependencies, more=backend, python=python),
        f"{folder}/src/{name}/__init__.py": code,
    }


def uv(*words):
    subprocess.run([find_uv_bin(), *words, "--quiet"], check=True)


def installed(zip):
    return sorted(path.stem for path in zip.glob("*.dist-info"))


def synthesise(entry=ENTRY, app=None, change=lambda function: None, **properties):
    """A function with our layer, as its subscription would leave it. Returns its stack."""
    stack = Stack(app or App(), "Shop")
    asset.add_layer(function := ConsumerFunction(stack, "Lms", entry, **properties))
    change(function)
    template(stack)
    return stack


def zip_in(stack):
    key = only(template(stack), "Lambda::Function", "Lms")["Code"]["S3Key"]
    return Path(Stage.of(stack).outdir, f"asset.{key.removesuffix('.zip')}")


def zip_of(entry=ENTRY, app=None, **properties):
    return zip_in(synthesise(entry, app, **properties))


def files_in(folder):
    """Without the bytecode, which only some Pythons add."""
    files = (path for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc")
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


class Lambda:
    """Runs one event in a process that has only a zip, the layer and what Lambda has."""

    def __init__(self, folder):
        site = Path(botocore.__file__).parent.parent
        for path in (*(site / name for name in _ON_LAMBDA.split()), *site.glob("runtime_client*")):
            (folder / path.name).symlink_to(path)
        self._runtime, self.aws = folder, Stub()
        threading.Thread(target=self.aws.serve_forever, daemon=True).start()

    def failure(self, zip, handler):
        """What it printed if it failed, and otherwise None."""
        variables = {"VOTINOVA_IDEMPOTENCY_TABLE": "records", "VOTINOVA_SUBSCRIPTIONS": "Lms"}
        arguments = [handler, json.dumps(make_event("x")), zip, asset.folder(), self._runtime]
        done = subprocess.run(
            [sys.executable, "-BIS", "-c", _START, *arguments],
            env=os.environ | self.aws.environment | variables,
            capture_output=True,
            text=True,
        )
        return done.stderr if done.returncode else None
