"""Tells when the user has saved a file.

It looks at paths, and doesn't subscribe to the system's events. Those follow a file or a folder,
and are lost when an editor or git puts another in its place.
"""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

MOST_FILES = 3000  # in the handler's folder; modules that it imports are always watched
WALK_SECONDS = 0.25
_NOT_SOURCE = ("__pycache__", "build", "cdk.out", "dist", "node_modules", "site-packages", "venv")
_EDITORS_OWN = ("~", ".swp", ".swx", ".DS_Store")

Stamps = dict[Path, tuple[int, ...]]


class Watcher:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._tree, self._walked_at = self._walk(), time.monotonic()
        self._modules: dict[Path, Stamps] = {}

    def add(self, folder: Path) -> None:
        """Watch the modules in a folder from which the handler imports."""
        if folder not in self._modules:
            self._modules[folder] = _modules_in(folder)

    def changes(self) -> set[Path]:
        """Since the last call."""
        found: set[Path] = set()
        for folder, before in list(self._modules.items()):
            self._modules[folder] = now = _modules_in(folder)
            found |= _differing(before, now)
        if found or time.monotonic() > self._walked_at + WALK_SECONDS:
            before, self._tree, self._walked_at = self._tree, self._walk(), time.monotonic()
            found |= _differing(before, self._tree)
        return found

    def _walk(self) -> Stamps:
        return _stamps(islice(_files(self._folder), MOST_FILES))


def _files(top: Path) -> Iterator[Path]:
    for folder, inner, names in os.walk(top):
        inner[:] = sorted(it for it in inner if not it.startswith(".") and it not in _NOT_SOURCE)
        yield from (Path(folder, it) for it in sorted(names) if not it.endswith(_EDITORS_OWN))


def _modules_in(folder: Path) -> Stamps:
    with suppress(OSError):
        return _stamps([*folder.glob("*.py"), *folder.glob("*/__init__.py")])
    return {}


def _stamps(paths: Iterable[Path]) -> Stamps:
    found: Stamps = {}
    for path in paths:
        with suppress(OSError):
            status = path.stat()
            found[path] = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    return found


def _differing(one: Stamps, other: Stamps) -> set[Path]:
    return {path for path, _ in one.items() ^ other.items()}
