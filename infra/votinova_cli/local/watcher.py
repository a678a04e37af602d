"""Tells when the user has saved a file.

It looks at paths, and doesn't subscribe to the system's events. Those follow a file or a folder,
and are lost when an editor or git puts another in its place.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

MOST_FILES = 3000  # in the handler's folder; what it reads is always watched
WALK_SECONDS = 0.25
_NOT_SOURCE = ("__pycache__", "build", "cdk.out", "dist", "node_modules", "site-packages", "venv")
_EDITORS_OWN = ("~", ".swp", ".swx", ".DS_Store")

Stamp = tuple[int, ...]


class Watcher:
    def __init__(self, folder: Path, project: Path) -> None:
        self._folder, self._project = folder, project
        self._tree, self._walked_at = self._walk(), time.monotonic()
        self._read: dict[Path, Stamp] = {}
        self._written: set[Path] = set()

    def note(self, path: Path, is_written: bool) -> None:
        """The handler is about to use a file. What it writes itself is no save."""
        if is_written:
            self._written.add(path)
        elif path.suffix == ".py" or path.is_dir() or path.is_relative_to(self._project):
            self._read.setdefault(path, _stamp(path))

    def forget(self) -> None:
        self._read = {}

    def was_saved(self, is_quiet: bool) -> bool:
        """Since the last call.

        A file that is no module, and that the handler didn't read, counts only while all is quiet.
        A library, or a pipe that takes our output, may have written it.
        """
        saved = set()
        for path, before in list(self._read.items()):
            self._read[path] = _stamp(path)
            if self._read[path] != before:
                saved.add(path)
        if saved or time.monotonic() > self._walked_at + WALK_SECONDS:
            tree, self._tree, self._walked_at = self._tree, self._walk(), time.monotonic()
            changed = (path for path, _ in tree.items() ^ self._tree.items())
            saved |= {path for path in changed if is_quiet or path.suffix == ".py"}
        return bool(saved - self._written)

    def _walk(self) -> dict[Path, Stamp]:
        return {path: _stamp(path) for path in islice(_files(self._folder), MOST_FILES)}


def _files(top: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(top):
        inner[:] = sorted(it for it in inner if not it.startswith(".") and it not in _NOT_SOURCE)
        yield from (Path(folder, it) for it in sorted(names) if not it.endswith(_EDITORS_OWN))


def _stamp(path: Path) -> Stamp:
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()
