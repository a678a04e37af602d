"""Cleans installed packages of this machine's paths, and of files that must stay out of a zip."""

import glob
import re
from collections.abc import Iterator, Mapping
from importlib.metadata import Distribution
from pathlib import Path

from votinova_shared.zips.ignoring import Files, LeftOut

# The first lines of a script, in the two forms in which uv makes them start this machine's Python.
_THIS_PYTHON = re.compile(rb"\A#!(/bin/sh\n'''exec' .*\n' '''|/.*python[\d.]*)\n")


def judge_local_files(
    package: Distribution, folder: Path, source: Files
) -> Iterator[tuple[Path, LeftOut | None]]:
    """Each file that a local folder's build has packed, and the reason if it must stay out.

    Some build tools pack files that git ignores, and setuptools packs deleted modules from `build`.
    """
    kept_sources = list(source.walk())
    for name in package.files or ():
        file = folder / name
        is_made_by_the_build = file.suffix == ".so" or file.parent.suffix == ".dist-info"
        origin = None if is_made_by_the_build else _origin_of(file, kept_sources, source.root)
        yield file, source.left_out(origin) if origin else None


def _origin_of(file: Path, kept_sources: list[Path], root: Path) -> Path | None:
    """A build can move a file, so its origin is whichever file has the same name and content."""
    content = file.read_bytes()
    for path in kept_sources:
        if path.name == file.name and path.read_bytes() == content:
            return path
    namesakes = filter(Path.is_file, root.rglob(glob.escape(file.name)))
    for path in sorted(namesakes, key=lambda path: path.is_relative_to(root / "build")):
        if path.read_bytes() == content:
            return path
    return None


def make_portable(
    package: Distribution, folder: Path, local_files: Mapping[Path, LeftOut | None]
) -> None:
    """Take out this machine's paths, which uv writes into the package's commands."""
    files = package.files or []
    launchers = {point.name for point in package.entry_points if point.group.endswith("_scripts")}
    for script in (folder / file for file in files if file.parts[0] == "bin"):
        content = script.read_bytes()
        mode = script.stat().st_mode
        script.unlink()  # it may be a link into uv's cache
        if script.name.removesuffix(".exe") not in launchers:
            script.write_bytes(_THIS_PYTHON.sub(b"#!/usr/bin/env python3\n", content))
            script.chmod(mode)
    # RECORD has the hash of each file, so it would still differ from one machine to the next.
    [record] = (folder / file for file in files if file.parts[1:] == ("RECORD",))
    dropped = ("bin/", *(f"{file}," for file in files if local_files.get(folder / file)))
    lines = record.read_text("utf-8").splitlines(keepends=True)
    kept_lines = (line for line in lines if not line.startswith(dropped))
    record.write_text("".join(kept_lines), "utf-8", newline="")
