"""Builds the functions' code, with no Docker, shell or network.

boto3 comes from Lambda's runtime. A copy from here would lack bytecode whenever the synth runs on
another Python than the function's, and would then be compiled again on every cold start.
"""

import atexit
import functools
import hashlib
import py_compile
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from aws_cdk import Stage
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

RUNTIME = lambda_.Runtime.PYTHON_3_13
_RUNTIME_TAG = "cpython-313"
# Powertools also needs jmespath, which comes with boto3.
_MODULES = ("votinova_receiver", "aws_lambda_powertools", "typing_extensions")


def function_code(scope: Construct) -> lambda_.Code:
    return lambda_.Code.from_asset(
        str(_source(scope) / "python"), asset_hash=f"function-{digest()}"
    )


def layer_code(scope: Construct) -> lambda_.Code:
    return lambda_.Code.from_asset(str(_source(scope)), asset_hash=f"layer-{digest()}")


def _source(scope: Construct) -> Path:
    return lasting(scope, *_build())


def lasting(scope: Construct, built: Path, digest: str) -> Path:
    """With `--no-staging`, the template points at the folder, so it has to outlast the synth."""
    if not scope.node.try_get_context("aws:cdk:disable-asset-staging"):
        return built
    kept = Path(cast(Stage, scope.node.root).outdir, f"votinova.{digest}").absolute()
    return shutil.copytree(built, kept, dirs_exist_ok=True)


def make_readable(root: Path) -> None:
    """Lambda runs as another user, whatever the umask here."""
    for path in (root, *root.rglob("*")):
        path.chmod(0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644)


def folder() -> Path:
    return _build()[0] / "python"


def digest() -> str:
    return _build()[1]


@functools.cache
def _build() -> tuple[Path, str]:
    root = Path(tempfile.mkdtemp(prefix="votinova-asset-"))
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    with_bytecode = sys.implementation.cache_tag == _RUNTIME_TAG
    # The sources are hashed, since equal sources don't always give equal bytecode.
    digest = hashlib.sha256(b"bytecode" if with_bytecode else b"source")
    for name, source in sorted(_sources()):
        content = source.read_text(encoding="utf-8").encode()  # the same with any line ending
        digest.update(f"{name}:{len(content)}:".encode() + content)
        target = root / "python" / name
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
        if with_bytecode:
            # CDK's zip resets file times, which would make ordinary bytecode look stale. The hash
            # is checked, because a later layer can replace a source file and leave its bytecode.
            mode = py_compile.PycInvalidationMode.CHECKED_HASH
            bytecode = target.parent / "__pycache__" / f"{target.stem}.{_RUNTIME_TAG}.pyc"
            py_compile.compile(str(target), str(bytecode), name, True, 0, mode)
    make_readable(root)
    return root, digest.hexdigest()


def _sources() -> Iterator[tuple[str, Path]]:
    for module in _MODULES:
        spec: Any = find_spec(module)
        origin = Path(spec.origin)
        top = origin.parent if spec.submodule_search_locations else origin
        for file in top.rglob("*.py") if top.is_dir() else [top]:
            yield file.relative_to(top.parent).as_posix(), file
