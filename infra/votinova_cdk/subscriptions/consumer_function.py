"""A Python function for one job, and its zip: the user's code and the packages that it needs."""

import atexit
import functools
import hashlib
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, cast

from aws_cdk import Duration, RemovalPolicy, Stage
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from constructs import Construct
from uv import find_uv_bin

from votinova_manifest.location import REQUIREMENTS, TIMEOUT, Location, NoSuchHandler

from ..resources import asset
from ..validation import ConfigurationError, require

RUNS_ONCE = re.compile(r"python(3\.(?:1[1-9]|[2-9]\d))")  # the runtimes that take the layer
_NOT_CODE = shutil.ignore_patterns(".*", "*.pyc", "__pycache__", "cdk.out", "node_modules")
# A folder with one of these files is a virtual environment, a cache, or the output of a synth.
_NOT_CODE_FOLDER = ("pyvenv.cfg", "conda-meta/history", "CACHEDIR.TAG", "cdk.out")


class ConsumerFunction(lambda_.Function):
    """A Python function with its dependencies. Subscribing it gives it the consumer API.

    It installs the `requirements.txt` at the top of its code for its own runtime and architecture,
    from wheels and without Docker.

    Args:
        scope: The stack or construct that holds the function.
        id: Its id there. With the id of a plain function, it takes that one's place and records.
        entry: The file and the function, as for `dev --handler`: `"src/reports.py:handler"`.
        properties: Those of `lambda_.Function`, but for `code`. The defaults are Python 3.13 on
            Arm, 512 MB, 30 seconds, and a log group that keeps a month and goes with the stack.
    """

    own_handler: str
    """The name of the function in `entry`, even if `handler` puts a wrapper in front of it."""

    def __init__(self, scope: Construct, id: str, entry: str, **properties: Any) -> None:
        location = _locate(id, entry)
        given = {name: value for name, value in properties.items() if value is not None}
        require("code" not in given, f"{id} makes its own code. To pass that, use a Function.")
        own_handler = f"{location.module}.{location.function}"
        settings: dict[str, Any] = {
            "handler": own_handler,
            "runtime": asset.RUNTIME,
            "architecture": lambda_.Architecture.ARM_64,
            "memory_size": 512,
            "timeout": Duration.seconds(TIMEOUT),
        } | given
        if not given.keys() & {"log_group", "log_retention", "log_removal_policy"}:
            settings["log_group"] = logs.LogGroup(
                scope,
                f"{id}Log",
                retention=logs.RetentionDays.ONE_MONTH,
                removal_policy=RemovalPolicy.DESTROY,
            )
        runtime, architecture = settings["runtime"].name, settings["architecture"].name
        outdir = Path(cast(Stage, scope.node.root).outdir).resolve()
        folder, digest = _build(location.root, runtime, architecture, outdir)
        code = lambda_.Code.from_asset(str(asset.lasting(scope, folder, digest)), asset_hash=digest)
        super().__init__(scope, id, code=code, **settings)
        self.own_handler = own_handler


def _locate(id: str, entry: str) -> Location:
    try:
        location = Location.parse(entry)
    except NoSuchHandler as error:
        raise ConfigurationError(f"{id}: {error}") from None
    if not location.file:
        raise ConfigurationError(f"{id} needs its handler's file, as in src/consumer.py:handler.")
    top, folder, project = location.root, location.folder, location.start
    require(
        re.search(
            rf"\b{location.function}\b|import \*", location.file.read_text("utf-8", "replace")
        ),
        f"{id}: {location.file} has no function {location.function}.",
    )
    require(
        top == folder or not project.is_relative_to(top),
        f"The handler of {id} imports from its package, so its zip would hold all of {top}. Import "
        "its neighbours by their plain names, as in `import db`, or put the package in a folder.",
    )
    # A file in a folder nearby was surely meant for this function, and would be ignored.
    nearby = (it for it in (folder, *folder.parents) if project in it.parents and it != top)
    for stray in (it / REQUIREMENTS for it in nearby if (it / REQUIREMENTS).exists()):
        require(
            (top / REQUIREMENTS).exists() and not stray.is_relative_to(top),
            f"{stray} won't be installed, since the zip of {id} begins at {top}. Put the file "
            "there, even an empty one if the function needs no package.",
        )
    return location


@functools.cache  # functions often share a folder
def _build(top: Path, runtime: str, architecture: str, outdir: Path) -> tuple[Path, str]:
    """The content of the zip, and a hash that changes with nothing else."""
    if not (python := RUNS_ONCE.fullmatch(runtime)):
        raise ConfigurationError(f"A ConsumerFunction needs Python 3.11 or later, not {runtime}.")
    folder, digest = Path(tempfile.mkdtemp(prefix="votinova-consumer-")), hashlib.sha256()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    if (top / REQUIREMENTS).exists():
        digest.update(_install(top / REQUIREMENTS, folder, python[1], architecture))

    def left_out(parent: str, names: list[str]) -> set[str]:
        paths = [Path(parent, name) for name in names]
        unwanted = (
            path for path in paths if _is_not_code(path, outdir) or path == top / REQUIREMENTS
        )
        return _NOT_CODE(parent, names) | {path.name for path in unwanted}

    copied = []

    def copy(source: str, target: str) -> None:
        Path(target).unlink(missing_ok=True)  # a package's file may be a link into uv's cache
        copied.append(Path(shutil.copy(source, target)))

    try:
        shutil.copytree(top, folder, ignore=left_out, copy_function=copy, dirs_exist_ok=True)
    except OSError as error:
        raise ConfigurationError(f"Can't copy the code in {top}: {error}") from None
    asset.make_readable(folder)
    for file in sorted(copied):
        content, name = file.read_bytes(), file.relative_to(folder).as_posix()
        digest.update(f"{name}:{file.stat().st_mode}:{len(content)}:".encode() + content)
    return folder, digest.hexdigest()


def _is_not_code(path: Path, outdir: Path) -> bool:
    is_marked = any((path / name).is_file() for name in _NOT_CODE_FOLDER)
    return is_marked or path.resolve() == outdir


def _install(requirements: Path, folder: Path, python: str, architecture: str) -> bytes:
    """Return the packages' own lists of their files and hashes, which spares reading the files."""
    # Lambda's Python 3.11 has glibc 2.26, and 2.17 is the nearest below that which uv knows.
    glibc, cpu = "2_17" if python == "3.11" else "2_34", architecture.replace("arm64", "aarch64")
    command = [find_uv_bin(), "pip", "install", "--quiet", "--no-installer-metadata"]
    # The settings of the project around it could change the pins, or put links into the zip.
    command += ["--no-config", "--no-compile-bytecode", "--link-mode", "hardlink"]
    command += ["--requirements", requirements.name, "--target", str(folder)]
    command += ["--python", sys.executable, "--python-version", python]
    command += ["--python-platform", f"{cpu}-manylinux_{glibc}", "--only-binary", ":all:"]
    command += ["--no-editable"]  # or the zip would only point at a folder of this machine
    done = subprocess.run(command, cwd=requirements.parent, capture_output=True, encoding="utf-8")
    require(
        not done.returncode,
        f"Can't install {requirements} for Python {python} on {architecture}, from wheels alone:\n"
        + done.stderr,
    )
    # uv writes this machine's paths into the packages' commands, and so into their hashes.
    shutil.rmtree(folder / "bin", ignore_errors=True)
    (folder / ".lock").unlink(missing_ok=True)
    lists = []
    for record in sorted(folder.glob("*.dist-info/RECORD")):
        lists.append(re.sub(rb"(?m)^bin/.*\n", b"", record.read_bytes()))
        record.write_bytes(lists[-1])
    return b"".join(lists)
