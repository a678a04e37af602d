"""Installs a consumer's packages with uv, so that only the project decides the result."""

import functools
import glob
import json
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator, Sequence
from importlib.metadata import Distribution, distributions
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from uv import find_uv_bin

from votinova_manifest.consumer_zip import Packages
from votinova_manifest.ignoring import Files, LeftOut
from votinova_manifest.lambda_python import Version

from ..resources.asset import scratch
from ..validation import require

THIS_PACKAGE = "votinova-receiver"
_OVERRULED = ("UV_COMPILE_BYTECODE", "UV_FROZEN", "UV_LOCKED")  # they clash with our options
_INCLUDE = re.compile(
    r"""(?m)^\s*(?:-r|-c|--requirement|--constraint)[ =]*["']?(.*?)["']?\s*(?:\s#.*)?$"""
)
# The first lines of a script, in the two forms in which uv makes them start this machine's Python.
_THIS_PYTHON = re.compile(rb"\A#!(/bin/sh\n'''exec' .*\n' '''|/.*python[\d.]*)\n")
_PLAIN = "--color=never"  # the CDK turns colours on, and uv would put them around a path


class Installer:
    """Reads what a requirements file or a `pyproject.toml` asks for, and installs that."""

    def __init__(self, requirements: Path, python: Version, architecture: str) -> None:
        self._requirements, self._work = requirements, scratch()
        self._target = "Python {}.{} on {}".format(*python, architecture)
        # Lambda's Python 3.11 has glibc 2.26, and 2.17 is the nearest below that which uv knows.
        glibc = "2_17" if python == (3, 11) else "2_34"
        platform = f"{architecture.replace('arm64', 'aarch64')}-manylinux_{glibc}"
        self._options = ["--python", sys.executable, "--python-platform", platform]
        self._options += ["--python-version", "{}.{}".format(*python)]
        self._source, self._pylock = requirements, self._work / "pylock.toml"
        self._project: dict[str, Any] = {}
        self.inputs = {requirements}  # these can hold an index's token
        if requirements.name != "pyproject.toml":
            self._options.append("--no-config")  # or the project around it could change the pins
            self.inputs.update(_with_includes(requirements))
        else:
            self._project = tomllib.loads(_read(requirements)).get("project", {})
            require(
                self._project,
                f"{requirements} has no [project]. Name a member's, or export a requirements file.",
            )
            workspace = Path(self._uv("workspace", "dir").stdout.strip())
            self.inputs.update(
                workspace / name for name in ("pyproject.toml", "uv.lock", "uv.toml")
            )
            if (workspace / "uv.lock").exists():
                self._source = self._pylock
        self._wanted = self._export() if self._source == self._pylock else self._resolve()
        self.folders = _folders(self._wanted, self._work)
        self.wheels = self._local_wheels()
        texts = (_read(path) for path in self.inputs if path.is_file())
        self.names_this_package = any(re.search("(?i)votinova[-_]receiver", it) for it in texts)

    def _export(self) -> list[Any]:
        # Exit code 2 means that uv can't tell, as when this machine lacks the project's Python.
        check = self._uv("lock", "--check", "--no-python-downloads", may_fail=True)
        require(check.returncode != 1, f"Run `uv lock` for {self._requirements}:\n{check.stderr}")
        options = ["--frozen", "--no-default-groups", "--no-emit-project", "--no-editable"]
        return self._list("export", *options, "--prune", THIS_PACKAGE)

    def _resolve(self) -> list[Any]:
        """What the file names, and if there are local folders, what those need in turn."""
        (excludes := self._work / "excludes.txt").write_text(THIS_PACKAGE)
        self._options += ["--excludes", str(excludes)]
        command = ["pip", "compile", str(self._source), *self._options]
        wanted = self._list(*command, "--no-deps")
        if folders := _folders(wanted, self._work):
            wanted = self._list(*command, *_only_wheels_but(folders))
        for package in wanted:
            # uv would refuse it too, but not if its cache holds a build from some other day.
            archive = package.get("archive", {})
            file = archive.get("url", archive.get("path", ".whl")).partition("?")[0]
            require(
                file.endswith(".whl") and "vcs" not in package,
                f"{self._requirements} takes {package['name']} from its source. Name a wheel, or a "
                "local folder that holds the source.",
            )
        return wanted

    def _list(self, *command: str) -> list[Any]:
        self._pylock.unlink(missing_ok=True)  # or uv would prefer the versions in it
        self._uv(*command, "--format", "pylock.toml", "--output-file", str(self._pylock))
        return list(tomllib.loads(self._pylock.read_text("utf-8")).get("packages", []))

    def _local_wheels(self) -> dict[str, str]:
        """For each package that comes from a wheel on this machine, that file's name."""
        return {
            package["name"]: Path(file.get("path") or unquote(file["url"])).name
            for package in self._wanted
            for file in filter(None, [package.get("archive"), *package.get("wheels", [])])
            if file.get("url", "file:").startswith("file:")
        }

    def install(self, exclude: Sequence[str]) -> Packages:
        (folder := self._work / "packages").mkdir()
        command = ["pip", "install", *self._options, "--target", str(folder)]
        command += ["--no-installer-metadata", "--no-compile-bytecode", "--link-mode", "hardlink"]
        command += ["--no-editable", *_only_wheels_but(self.folders)]
        # uv keeps what it once took from a folder or a local wheel, even after that has changed.
        anew = [f"--refresh-package={name}" for name in (*self.folders, *self.wheels)]
        self._uv(*command, *anew, "--requirements", str(self._source))
        installed = {found.name: found for found in distributions(path=[str(folder)])}
        if "botocore" in installed and "boto3" not in installed:
            # This botocore hides Lambda's, and Lambda's boto3 works only with its own.
            pins = ["boto3", *(f"{name}=={it.version}" for name, it in installed.items())]
            is_locked = self._source == self._pylock
            self._uv(*command, *pins, *([] if is_locked else ["-r", str(self._source)]))
        (folder / ".lock").unlink(missing_ok=True)
        own: dict[Path, LeftOut | None] = {}
        for package in distributions(path=[str(folder)]):
            if source := self.folders.get(re.sub(r"[-_.]+", "-", package.name).lower()):
                files = Files(source, ["/build/", *exclude])
                own.update(_own_files(package, folder, files))
            _make_portable(package, folder, own)
        if version := self._project.get(
            "version"
        ):  # its code may ask `importlib.metadata` for that
            name = re.sub(r"[-_.]+", "_", self._project["name"]).lower()
            (info := folder / f"{name}-{version}.dist-info").mkdir(exist_ok=True)
            (info / "METADATA").write_bytes(f"Name: {name}\nVersion: {version}\n".encode())
        return Packages(folder, self._requirements, own)

    def _uv(self, *words: str, may_fail: bool = False) -> "subprocess.CompletedProcess[str]":
        quiet = [] if words[0] == "workspace" else ["--quiet"]
        command, folder = [find_uv_bin(), *words, *quiet, _PLAIN], self._requirements.parent
        shell = {name: value for name, value in os.environ.items() if name not in _OVERRULED}
        done = subprocess.run(command, cwd=folder, env=shell, capture_output=True, encoding="utf-8")
        require(
            may_fail or not done.returncode,
            f"Can't install {self._requirements} for {self._target}, from wheels and local "
            f"folders alone:\n{done.stderr}",
        )
        return done


@functools.cache
def bytecode_cache() -> Path:
    """Within uv's own cache, so that whatever keeps or cleans that one does the same for this."""
    folder = subprocess.check_output(
        [find_uv_bin(), "cache", "dir", "--no-config", _PLAIN], text=True
    )
    return Path(folder.strip(), "votinova-bytecode").absolute()


def _folders(wanted: list[Any], base: Path) -> dict[str, Path]:
    local = (package for package in wanted if "directory" in package)
    return {it["name"]: (base / it["directory"]["path"]).resolve() for it in local}


def _only_wheels_but(folders: dict[str, Path]) -> list[str]:
    return ["--only-binary", ":all:", *(f"--no-binary={name}" for name in folders)]


def _read(file: Path) -> str:
    raw = file.read_bytes()
    return raw.decode(json.detect_encoding(raw), "replace")  # PowerShell saves it as UTF-16


def _with_includes(requirements: Path) -> list[Path]:
    files = [requirements]
    for file in files:  # it grows meanwhile
        included = ((file.parent / name).resolve() for name in _INCLUDE.findall(_read(file)))
        files += [path for path in included if path.is_file() and path not in files]
    return files


def _own_files(
    package: Distribution, folder: Path, source: Files
) -> Iterator[tuple[Path, LeftOut | None]]:
    """Each file that a local folder's build has packed, and the reason if it must stay out.

    Some build tools pack files that git ignores, and setuptools packs deleted modules from `build`.
    A build can move a file, so its origin is whichever has the same name and content.
    """
    kept = list(source.walk())
    for file in (folder / it for it in package.files or ()):
        is_from_the_build = file.suffix == ".so" or file.parent.suffix == ".dist-info"
        origins = chain(
            (it for it in kept if it.name == file.name), _outside_build_first(source.top, file.name)
        )
        same = (it for it in origins if it.is_file() and it.read_bytes() == file.read_bytes())
        yield file, None if is_from_the_build else next(map(source.left_out, same), None)


def _outside_build_first(top: Path, name: str) -> Iterator[Path]:
    yield from sorted(top.rglob(glob.escape(name)), key=lambda it: it.is_relative_to(top / "build"))


def _make_portable(
    package: Distribution, folder: Path, left_out: dict[Path, LeftOut | None]
) -> None:
    """Take out this machine's paths, which uv writes into the package's commands."""
    launchers = {it.name for it in package.entry_points if it.group.endswith("_scripts")}
    files = package.files or []
    for script in (folder / file for file in files if file.parts[0] == "bin"):
        content, mode = script.read_bytes(), script.stat().st_mode
        script.unlink()  # it may be a link into uv's cache
        if script.name.removesuffix(".exe") not in launchers:
            script.write_bytes(_THIS_PYTHON.sub(b"#!/usr/bin/env python3\n", content))
            script.chmod(mode)
    [record] = (folder / file for file in files if file.parts[1:] == ("RECORD",))
    gone = ("bin/", *(f"{file}," for file in files if left_out.get(folder / file)))
    lines = record.read_text("utf-8").splitlines(keepends=True)
    record.write_text("".join(it for it in lines if not it.startswith(gone)), "utf-8", newline="")
