"""Removes this machine's paths from installed packages, and finds files to keep out of the zip."""

import glob
import re
from collections.abc import Iterator, Mapping
from importlib.metadata import Distribution
from pathlib import Path

from votinova_shared.zips.ignoring import Files, LeftOut

# Matches the shebang that uv writes at the top of a script, which points at this machine's Python.
# uv uses two forms: a direct path, and a /bin/sh wrapper.
_THIS_PYTHON = re.compile(rb"\A#!(/bin/sh\n'''exec' .*\n' '''|/.*python[\d.]*)\n")


def judge_local_files(
    package: Distribution, folder: Path, source: Files
) -> Iterator[tuple[Path, LeftOut | None]]:
    """Decide which files of a locally built package belong in the zip.

    Yield `(file, None)` to keep a file, or `(file, reason)` to leave it out. One such reason is
    that git ignores the file.
    """
    kept_sources = list(source.walk())
    for name in package.files or ():
        file = folder / name
        is_made_by_the_build = file.suffix == ".so" or file.parent.suffix == ".dist-info"
        origin = None if is_made_by_the_build else _origin_of(file, kept_sources, source.root)
        yield file, source.left_out(origin) if origin else None


def _origin_of(file: Path, kept_sources: list[Path], root: Path) -> Path | None:
    """Return the source file that the installed `file` was copied from, or None."""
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
    """Remove this machine's paths, which uv writes into the package's scripts in `bin`."""
    files = package.files or []
    launchers = {point.name for point in package.entry_points if point.group.endswith("_scripts")}
    for script in (folder / file for file in files if file.parts[0] == "bin"):
        content = script.read_bytes()
        mode = script.stat().st_mode
        # Don't edit the script in place, because it may be a hard link into uv's cache.
        script.unlink()
        if script.name.removesuffix(".exe") not in launchers:
            script.write_bytes(_THIS_PYTHON.sub(b"#!/usr/bin/env python3\n", content))
            script.chmod(mode)
    # RECORD lists the package's files with their hashes. Remove its lines for scripts and for
    # left-out files, or the same project could give a different zip on each machine.
    [record] = (folder / file for file in files if file.parts[1:] == ("RECORD",))
    left_out = [f"{file}," for file in files if local_files.get(folder / file)]
    dropped_prefixes = ("bin/", *left_out)
    lines = record.read_text("utf-8").splitlines(keepends=True)
    kept_lines = (line for line in lines if not line.startswith(dropped_prefixes))
    record.write_text("".join(kept_lines), "utf-8", newline="")
