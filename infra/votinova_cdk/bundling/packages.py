"""Installs a consumer's packages with uv.

The result depends only on the consumer's project, and not on the machine that runs the synth.
"""

import json
import os
import re
import tomllib
from collections.abc import Sequence
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from packaging.utils import canonicalize_name

from votinova_shared.zips.consumer_zip import Packages
from votinova_shared.zips.ignoring import Files, LeftOut
from votinova_shared.zips.lambda_python import Version

from ..resources.asset import scratch
from ..validation import require
from . import locks
from .installed import judge_local_files, make_portable
from .locks import THIS_PACKAGE
from .runtimes import require_supported
from .uv import Uv

_INCLUDE = re.compile(
    r"""(?m)^\s*(?:-r|-c|--requirement|--constraint)[ =]*["']?(.*?)["']?\s*(?:\s#.*)?$"""
)
_PIN = re.compile(r"(?m)^\s*([\w.-]+)\s*(?:\[.*?\])?\s*(?:@|==\s*[\w.+!]+(?![\w.+!*]))")


class Notice(NamedTuple):
    """A message about a lock file, which the synth prints as a warning or as information."""

    text: str
    is_warning: bool


class Installer:
    """Installs the packages that a requirements file or a `pyproject.toml` lists."""

    def __init__(self, requirements: Path, root: Path, python: Version, architecture: str) -> None:
        # The files that uv reads. They stay out of the zip, because they can hold access tokens.
        self.inputs = {requirements}
        self.notices: list[Notice] = []
        self._requirements = requirements
        self._root = root
        self._python = python
        self._uv = Uv(requirements, python, architecture)
        self._work = scratch()
        self._pylock = self._work / "pylock.toml"  # uv writes the list of packages here
        self._options: list[str] = []
        self._project: dict[str, Any] = {}
        self._uv_lock: Path | None = None
        if (
            requirements in locks.locks_in(requirements.parent)
            and requirements.name != locks.RYE_LOCK
        ):
            raise locks.refusal(requirements)
        if requirements.name == "pyproject.toml":
            self._read_project()
        else:
            # Without --no-config, the uv settings of an enclosing project could change the pinned
            # versions.
            self._options.append("--no-config")
            self.inputs.update(_with_includes(requirements))
        self._wanted = self._export(self._uv_lock) if self._uv_lock else self._resolve()
        self.folders = self._local_folders(self._wanted)
        self.wheels = self._local_wheels()
        self._text = "\n".join(_read(path) for path in self.inputs if path.is_file())
        self.names_this_package = bool(re.search("(?i)votinova[-_]receiver", self._text))

    def _read_project(self) -> None:
        folder = self._requirements.parent
        self._project = tomllib.loads(_read(self._requirements)).get("project", {})
        workspace = Path(self._uv.run("workspace", "dir").strip()) if self._project else folder
        if self._project and (workspace / locks.UV_LOCK).exists():
            self._uv_lock = workspace / locks.UV_LOCK
        else:
            other_locks = [lock for lock in locks.locks_in(folder) if lock.name != locks.UV_LOCK]
            if other_locks:
                raise locks.refusal(other_locks[0])
        require(
            self._project,
            f"{self._requirements} has no [project] table, so the synth can't find its "
            "dependencies. Pass the pyproject.toml of a uv workspace member as requirements=, or "
            "export a requirements file.",
        )
        requires_python = self._project.get("requires-python", "")
        require_supported(self._python, requires_python, os.path.relpath(self._requirements))
        self.inputs.update(workspace / name for name in ("pyproject.toml", "uv.lock", "uv.toml"))

    def _export(self, uv_lock: Path) -> list[Any]:
        """Return the packages that `uv.lock` lists, after checking that the lock is up to date."""
        shown_lock = os.path.relpath(uv_lock)
        check = self._uv.attempt("lock", "--check", "--no-python-downloads", "--quiet")
        require(check.returncode != 1, f"Run `uv lock` for {self._requirements}:\n{check.stderr}")
        options = ["--frozen", "--no-default-groups", "--no-emit-project", "--no-editable"]
        output = ["--format=pylock.toml", f"--output-file={self._pylock}"]
        self._uv.run("export", "--quiet", *options, "--prune", THIS_PACKAGE, *output)
        exported = self._pylock.read_text("utf-8")
        listing = tomllib.loads(exported)
        # The lock file has its own requires-python, which can be stricter than the project's.
        require_supported(self._python, listing.get("requires-python", ""), shown_lock)
        # Remove requires-python, or uv would check it against this machine's Python.
        self._pylock.write_text(re.sub(r"(?m)^requires-python = .*$", "", exported), "utf-8")
        locked = list(listing.get("packages", []))
        # If `uv lock --check` couldn't run, check at least the direct dependencies.
        if check.returncode:
            unmet = locks.disagreement(self._project.get("dependencies", []), locked)
            require(not unmet, f"Run `uv lock` for {self._requirements}: the lock lacks {unmet}.")
            text = (
                f"The zip has the versions in {shown_lock}. They satisfy the project's own "
                f"dependencies, but uv couldn't check the rest of the lock: {check.stderr.strip()}"
            )
            self.notices.append(Notice(text, is_warning=False))
        return locked

    def _resolve(self) -> list[Any]:
        """Return the packages that the requirements file asks for."""
        excludes = self._work / "excludes.txt"
        excludes.write_text(THIS_PACKAGE)
        self._options += ["--excludes", str(excludes)]
        wanted = self._compile("--no-deps")
        if folders := self._local_folders(wanted):
            wanted = self._compile(*_only_wheels_but(folders))
        for package in wanted:
            # Refuse source archives and repositories here. uv's own check lets them through if its
            # cache has an earlier build.
            archive = package.get("archive", {})
            file = archive.get("url", archive.get("path", ".whl")).partition("?")[0]
            require(
                file.endswith(".whl") and "vcs" not in package,
                f"{self._requirements} takes {package['name']} from its source code. The synth "
                "doesn't build source archives or repositories. Point the requirement at a wheel "
                "or a local folder.",
            )
        return wanted

    def _compile(self, *options: str) -> list[Any]:
        # Delete any earlier output file, or uv would keep the versions that are listed in it.
        self._pylock.unlink(missing_ok=True)
        output = ["--format=pylock.toml", f"--output-file={self._pylock}"]
        self._uv.pip("compile", str(self._requirements), *self._options, *options, *output)
        return list(tomllib.loads(self._pylock.read_text("utf-8")).get("packages", []))

    def _local_folders(self, packages: list[Any]) -> dict[str, Path]:
        return {
            package["name"]: (self._work / package["directory"]["path"]).resolve()
            for package in packages
            if "directory" in package
        }

    def _local_wheels(self) -> dict[str, str]:
        """Return `{package name: file name}` for the local wheels."""
        wheels = {}
        for package in self._wanted:
            files = [package.get("archive"), *package.get("wheels", [])]
            for file in filter(None, files):
                is_local = "url" not in file or file["url"].startswith("file:")
                if is_local:
                    path = file.get("path") or unquote(file["url"])
                    wheels[package["name"]] = Path(path).name
        return wheels

    def install(self, exclude: Sequence[str]) -> Packages:
        folder = self._work / "packages"
        folder.mkdir()
        self._install_into(folder)
        local_files: dict[Path, LeftOut | None] = {}
        for package in distributions(path=[str(folder)]):
            if source := self.folders.get(canonicalize_name(package.name)):
                requires_python = package.metadata.get_all("Requires-Python") or [""]
                require_supported(self._python, requires_python[0], os.path.relpath(source))
                source_files = Files(source, ["/build/", *exclude])
                local_files.update(judge_local_files(package, folder, source_files))
            make_portable(package, folder, local_files)
        self._add_own_metadata(folder)
        return Packages(folder, self._requirements, local_files)

    def _install_into(self, folder: Path) -> None:
        command = ["install", *self._options, "--target", str(folder)]
        command += ["--no-installer-metadata", "--no-compile-bytecode", "--link-mode", "hardlink"]
        command += ["--no-editable", *_only_wheels_but(self.folders)]
        # Make uv refresh packages from local folders and local wheels. Otherwise it would reuse its
        # cached copy even after the source has changed.
        refresh = [f"--refresh-package={name}" for name in (*self.folders, *self.wheels)]
        source = ["--requirements", str(self._pylock if self._uv_lock else self._requirements)]
        self._uv.pip(*command, *refresh, *source)
        versions = {
            canonicalize_name(package.name): package.version
            for package in distributions(path=[str(folder)])
        }
        self._notice_unread_locks(list(versions))
        if "botocore" in versions and "boto3" not in versions:
            # The zip has its own botocore, which may not work with Lambda's built-in boto3. So add
            # a matching boto3 to the zip.
            pins = [f"{name}=={version}" for name, version in versions.items()]
            requirements = [] if self._uv_lock else source
            self._uv.pip(*command, "boto3", *pins, *requirements)
        (folder / ".lock").unlink(missing_ok=True)

    def _notice_unread_locks(self, installed: list[str]) -> None:
        folder = self._requirements.parent
        if self._uv_lock:
            nearby = {*locks.locks_in(folder.resolve()), *locks.locks_in(self._uv_lock.parent)}
            for lock in sorted(nearby - {self._uv_lock}):
                text = (
                    f"The zip has the versions in {os.path.relpath(self._uv_lock)}, and not those "
                    f"in {os.path.relpath(lock)}. Delete the lock file that you no longer use."
                )
                self.notices.append(Notice(text, is_warning=True))
            return
        pinned = {*map(canonicalize_name, _PIN.findall(self._text)), *self.folders}
        unpinned = sorted(set(installed) - pinned)
        pins_were_skipped = not installed and pinned - {THIS_PACKAGE}
        require(
            not (pins_were_skipped and locks.locks_in(folder)),
            f"No package in {self._requirements} was installed. The file seems to be exported from "
            "a lock file, with markers such as python_version that exclude the function's "
            "Python version. Pass a runtime= that the project allows, or change the project's "
            "requires-python and export the file again.",
        )
        nearby = {*locks.locks_in_and_above(folder), *locks.locks_in(self._root)}
        if self._project:
            # A requirements.txt beside a pyproject.toml is often a lock file, made by pip-compile.
            nearby.update(folder.glob("requirements.txt"))
        for lock in sorted(nearby - {self._requirements}):
            text = (
                f"The packages come from {os.path.relpath(self._requirements)}, and the synth "
                f"doesn't read {os.path.relpath(lock)}."
            )
            if unpinned:
                text += f" These packages may differ from the lock file: {', '.join(unpinned)}."
                text += f" {locks.how_to_use(lock)}"
            else:
                text += (
                    " If you exported the requirements from that lock file, export them again "
                    "whenever the lock file changes."
                )
            self.notices.append(Notice(text, is_warning=bool(unpinned)))

    def _add_own_metadata(self, folder: Path) -> None:
        """Write the project's name and version where `importlib.metadata` can find them.

        The project itself isn't installed as a package, but its code may look up its own version.
        """
        if version := self._project.get("version"):
            name = canonicalize_name(self._project["name"]).replace("-", "_")
            metadata = folder / f"{name}-{version}.dist-info" / "METADATA"
            metadata.parent.mkdir(exist_ok=True)
            metadata.write_bytes(f"Name: {name}\nVersion: {version}\n".encode())


def _only_wheels_but(folders: dict[str, Path]) -> list[str]:
    return ["--only-binary", ":all:", *(f"--no-binary={name}" for name in folders)]


def _read(file: Path) -> str:
    raw = file.read_bytes()
    return raw.decode(json.detect_encoding(raw), "replace")  # PowerShell saves files as UTF-16


def _with_includes(requirements: Path) -> list[Path]:
    """Return the requirements file, and all files that it includes with `-r` or `-c`."""
    files = [requirements]
    for file in files:  # the loop also visits the files that it appends
        included = ((file.parent / name).resolve() for name in _INCLUDE.findall(_read(file)))
        files += [path for path in included if path.is_file() and path not in files]
    return files
