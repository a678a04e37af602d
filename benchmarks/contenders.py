"""Lays out each receiver as Lambda would see it: its code, then the runtime's boto3."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
_RUNTIME = ("boto3", "botocore", "dateutil", "jmespath", "s3transfer", "tzdata", "urllib3")


class Contender(NamedTuple):
    name: str
    handler: str
    path: list[Path]


def prepare(python313: str, work: Path, bare_runtime: bool) -> list[Contender]:
    """Return the baseline, followed by our receiver as synthesised by each available Python."""
    site = Path(_ask(python313, "import sysconfig; print(sysconfig.get_path('purelib'))"))
    runtime = work / "runtime"
    baseline = work / "baseline"
    for folder, packages in ((runtime, _RUNTIME), (baseline, ["aws_lambda_powertools"])):
        for package in packages:
            shutil.copytree(
                site / package, folder / package, ignore=shutil.ignore_patterns("*.pyc")
            )
    for file in (site / "typing_extensions.py", ROOT / "benchmarks" / "baseline.py"):
        shutil.copy(file, baseline)
    compiled = [baseline] if bare_runtime else [baseline, runtime]
    subprocess.run([python313, "-m", "compileall", "-q", *compiled], check=True)

    contenders = [Contender("baseline", "baseline.handler", [baseline, runtime])]
    version = "import sys; print('%d.%d' % sys.version_info[:2])"
    pythons = {_ask(python, version): python for python in (python313, sys.executable)}
    for number, python in pythons.items():
        handler, code = _synthesise(python, work / number)
        contenders.append(Contender(f"synthesised on {number}", handler, [code, runtime]))
    for file in work.rglob("*.py*"):
        file.chmod(0o444)
    return contenders


def _synthesise(python: str, out: Path) -> tuple[str, Path]:
    """Run the app as `cdk synth` does, and return the receiver's handler and code."""
    context = json.loads((ROOT / "cdk.json").read_text())["context"]
    environment = os.environ | {
        "CDK_OUTDIR": str(out),
        "CDK_CONTEXT_JSON": json.dumps(context | {"aws:cdk:enable-asset-metadata": True}),
        "JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION": "20",
    }
    subprocess.run([python, "app.py"], cwd=ROOT, env=environment, check=True)
    template = json.loads((out / "VotinovaReceiver.template.json").read_text())
    [function] = (
        resource
        for resource in template["Resources"].values()
        if ".receiver_function." in resource.get("Properties", {}).get("Handler", "")
    )
    return function["Properties"]["Handler"], out / function["Metadata"]["aws:asset:path"]


def _ask(python: str, code: str) -> str:
    return subprocess.check_output([python, "-c", code], text=True).strip()
