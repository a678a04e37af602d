"""Builds the code asset for the receiver's functions and for the consumers' layer.

The build needs no Docker and no network. It leaves out boto3, which Lambda provides.
"""

import atexit
import functools
import hashlib
import py_compile
import shutil
import stat
import sys
import tempfile
import warnings
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any, cast

from aws_cdk import Stack, Stage
from aws_cdk import aws_lambda as lambda_
from constructs import Construct

from votinova_shared.zips.lambda_python import IN_THE_LAYER

RUNTIME = lambda_.Runtime.PYTHON_3_13
_RUNTIME_TAG = "cpython-313"
LAYER_ID = "VotinovaConsumerApi"


def function_code(scope: Construct) -> lambda_.Code:
    return lambda_.Code.from_asset(
        str(_source(scope) / "python"), asset_hash=f"function-{digest()}"
    )


def add_layer(function: lambda_.Function) -> None:
    """Add the layer with this package and Powertools. All functions in a stack share one layer."""
    stack = Stack.of(function)
    layer = stack.node.try_find_child(LAYER_ID)
    if not isinstance(layer, lambda_.LayerVersion):
        code = lambda_.Code.from_asset(str(_source(stack)), asset_hash=f"layer-{digest()}")
        description = "votinova_receiver and Powertools"
        layer = lambda_.LayerVersion(stack, LAYER_ID, code=code, description=description)
    function.add_layers(layer)
    # Publish a new function version whenever the layer changes.
    function.invalidate_version_based_on(digest())


def _source(scope: Construct) -> Path:
    built, asset_hash = _build()
    return lasting(scope, built, asset_hash)


def lasting(scope: Construct, built: Path, digest: str) -> Path:
    """Return a folder with the asset's files that will still exist when CDK needs them.

    `built` is deleted after the synth. With `--no-staging`, CDK makes no copy of its own, so this
    function makes one.
    """
    if not scope.node.try_get_context("aws:cdk:disable-asset-staging"):
        return built
    kept = Path(cast(Stage, scope.node.root).outdir, f"votinova.{digest}").absolute()
    return shutil.copytree(built, kept, dirs_exist_ok=True)


def make_readable(root: Path) -> None:
    """Make everything under `root` world-readable, because Lambda runs as a different user."""
    for path in (root, *root.rglob("*")):
        path.chmod(0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644)


def folder() -> Path:
    return _build()[0] / "python"


def digest() -> str:
    return _build()[1]


@functools.cache
def size() -> int:
    return sum(path.stat().st_size for path in folder().rglob("*") if path.is_file())


def scratch() -> Path:
    """Create a temporary folder that is deleted when the synth ends."""
    made = Path(tempfile.mkdtemp(prefix="votinova-")).resolve()
    atexit.register(shutil.rmtree, made, ignore_errors=True)
    return made


def bytecode_of(source: Path) -> Path:
    return source.parent / "__pycache__" / f"{source.stem}.{sys.implementation.cache_tag}.pyc"


def compile_module(source: Path, name: str, target: Path) -> None:
    # Make Python check each .pyc against the source's hash. A check by timestamp would fail,
    # because CDK's zip resets file times.
    mode = py_compile.PycInvalidationMode.CHECKED_HASH
    with warnings.catch_warnings(action="ignore"):
        py_compile.compile(
            str(source), str(target), dfile=name, doraise=True, optimize=0, invalidation_mode=mode
        )


@functools.cache
def _build() -> tuple[Path, str]:
    root = scratch()
    with_bytecode = sys.implementation.cache_tag == _RUNTIME_TAG
    # Hash the sources and not the bytecode, because compiling the same source twice can give
    # different bytes.
    digest = hashlib.sha256(b"bytecode" if with_bytecode else b"source")
    for name, source in sorted(_sources()):
        content = source.read_text(encoding="utf-8").encode()  # normalises line endings
        digest.update(f"{name}:{len(content)}:".encode() + content)
        target = root / "python" / name
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(content)
        if with_bytecode:
            compile_module(target, name, bytecode_of(target))
    make_readable(root)
    return root, digest.hexdigest()


def _sources() -> Iterator[tuple[str, Path]]:
    for module in IN_THE_LAYER:  # Powertools also needs jmespath, but Lambda's runtime has it
        spec: Any = find_spec(module)
        origin = Path(spec.origin)
        top = origin.parent if spec.submodule_search_locations else origin
        files = top.rglob("*.py") if top.is_dir() else [top]
        for file in files:
            yield file.relative_to(top.parent).as_posix(), file
