import json
import os
import subprocess
import sys
from pathlib import Path

import botocore
import pytest

from tests.support.rig import ROOT, UNVALIDATED
from votinova_cdk.resources import asset as builder
from votinova_receiver.settings import Settings

pytestmark = pytest.mark.slow


def synthesise(out):
    environment = os.environ | UNVALIDATED | {"CDK_OUTDIR": str(out)}
    subprocess.run([sys.executable, "app.py"], cwd=ROOT, env=environment, check=True, umask=0o077)
    [asset] = out.glob("asset.*")
    return asset


@pytest.fixture(scope="module")
def asset(tmp_path_factory):
    return synthesise(tmp_path_factory.mktemp("out"))


def test_the_asset_holds_only_our_package_and_its_pure_python_dependencies(asset):
    top = {path.name for path in asset.iterdir()} - {"__pycache__"}
    assert top == {"votinova_receiver", "aws_lambda_powertools", "typing_extensions.py"}
    files = [path for path in asset.rglob("*") if path.is_file()]
    suffixes = {".py", ".pyc"} if sys.version_info[:2] == (3, 13) else {".py"}
    assert {path.suffix for path in files} == suffixes
    assert all(path.stat().st_mode & 0o004 for path in files)


def test_the_same_source_gives_the_same_hash(asset, tmp_path):
    assert synthesise(tmp_path).name == asset.name


def test_both_handlers_import_with_nothing_but_the_runtimes_boto3(asset, tmp_path):
    for name in ("botocore", "dateutil", "jmespath", "tzdata", "urllib3"):
        (tmp_path / name).symlink_to(Path(botocore.__file__).parent.with_name(name))
    code = (
        f"import sys; sys.path[:0] = {json.dumps([str(asset), str(tmp_path)])}\n"
        "from votinova_receiver import receiver_function, sweeper_function\n"
        "print(receiver_function.handler({}, None)['statusCode'])"
    )
    environment = os.environ | Settings("e", "t", "b", "s", consumers_path="/c").to_environment()
    printed = subprocess.check_output(
        [sys.executable, "-BIS", "-c", code], env=environment, text=True
    )
    line, status = printed.splitlines()
    assert (json.loads(line)["reason"], status) == ("malformed_signature", "401")


def test_a_later_layers_file_wins_over_our_bytecode(tmp_path, monkeypatch):
    """Lambda unpacks layers over each other, which leaves our bytecode beside their source."""
    monkeypatch.setattr(builder, "_RUNTIME_TAG", sys.implementation.cache_tag)
    layer = builder._build.__wrapped__()[0] / "python"
    assert list(layer.glob("__pycache__/typing_extensions.*.pyc"))
    (layer / "typing_extensions.py").write_text("print('theirs')")
    code = f"import sys; sys.path.insert(0, {str(layer)!r}); import typing_extensions"
    assert subprocess.check_output([sys.executable, "-BIS", "-c", code], text=True) == "theirs\n"
