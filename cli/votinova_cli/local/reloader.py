"""Runs the user's handler for the `dev` command, and reloads it when a file is saved."""

import os
import re
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path

from votinova_shared.zips.location import Location, NoSuchHandler

from ..errors import UserError
from ..terminal import count, print_note
from .cloud import OFFLINE, Cloud
from .user_code.outlets import run_and_show, show_event, show_failure, warn_about_lambda
from .user_code.runner import Runner, Surroundings

# Variables with these prefixes are hidden from the handler, because they could make its AWS calls
# bypass the emulator.
_ELSEWHERE = ("AWS_ENDPOINT_URL", "AWS_IGNORE_CONFIGURED_", "AWS_USE_FIPS_", "AWS_USE_DUALSTACK_")
# Once the handler has been idle this long, assume that a changed file was saved by the user, and
# not written by the handler.
QUIET_SECONDS = 1
# How long to wait for more changes before reloading, since `git checkout` writes files one by one.
SETTLE_SECONDS = 0.1
# Watch at most this many files in the handler's folder.
MOST_FILES = 3000
WALK_SECONDS = 0.25
_NOT_SOURCE = ("__pycache__", "build", "cdk.out", "dist", "node_modules", "site-packages", "venv")
_EDITORS_OWN = ("~", ".swp", ".swx", ".DS_Store")

Stamp = tuple[int, ...]


class Reloader:
    def __init__(
        self, location: Location, cloud: Cloud, shell: Mapping[str, str], timeout: int
    ) -> None:
        self._cloud = cloud
        self._watcher = Watcher(location.folder, location.start)
        around = Surroundings(
            {name: value for name, value in shell.items() if not name.startswith(_ELSEWHERE)},
            OFFLINE,
            timeout,
            answer_aws=cloud.answer_aws,
            uses=self._watcher.note,
            is_outdated=lambda: self._look(is_busy=True),
        )
        self.runner = Runner(location, around)
        self.events: deque[str] = deque()
        self.busy_at = time.monotonic()  # when this command or the handler was last active
        self._kept: list[str] = []  # unhandled events, to retry when the user saves a file
        self._is_outdated = False  # whether a file was saved since the handler was loaded
        self._is_broken = False  # whether the handler failed to load

    def advance(self) -> bool:
        """Reload the handler, or run it on the next event. Return False if idle."""
        if self._look(is_busy=False):
            self._reload()
        elif not self.events:
            return False
        elif not self._is_broken and not self.runner.is_alive:
            self.load()
        else:
            self._run_or_keep(self.events.popleft())
        # The handler may just have written a file, such as a log. Scan the files now, while the
        # change can still be blamed on the handler. A later scan would take it for the user's edit.
        self._look(is_busy=True)
        return True

    def _run_or_keep(self, event: str) -> None:
        if self._is_broken:
            self._kept.append(event)
            show_event(event, "kept")
        elif not run_and_show(self.runner, event):
            self._kept.append(event)

    def _look(self, is_busy: bool) -> bool:
        """Return whether the user has saved a file since the handler was last loaded."""
        now = time.monotonic()
        if is_busy:
            self.busy_at = now
        self._is_outdated |= self._watcher.was_saved(is_quiet=now > self.busy_at + QUIET_SECONDS)
        return self._is_outdated

    def _reload(self) -> None:
        while self._is_outdated:
            self._is_outdated = False
            time.sleep(SETTLE_SECONDS)
            self._look(is_busy=True)
        if self.load() and not self._look(is_busy=True):
            kept = self._kept
            self._kept = []
            again = f" Running {count(len(kept), 'event')} again." if kept else ""
            print_note(f"Reloaded {self.runner.location}.{again}", "bold")
            self.events.extendleft(reversed(kept))

    def load(self, first: bool = False) -> bool:
        self._watcher.forget()
        location = self.runner.location
        ending = self.runner.load()
        if not first and re.search("ResourceInUse|Exists|AlreadyOwned", ending.cause):
            print_note(
                "Your code tried to create an AWS resource that exists from before the reload. "
                "Deleting your emulated resources, so that your code can start afresh.",
                "yellow",
            )
            self._cloud.forget_the_handlers()
            ending = self.runner.load()
        if first and ending.cause == NoSuchHandler.__name__:
            raise UserError(ending.failure[0])
        self._is_broken = bool(ending.failure)
        if self._is_broken:
            print_note(f"Can't load {location}. Events wait until you save a fix.", "red")
            show_failure(ending)
            return False
        warn_about_lambda(location)
        if first:
            print_note(f"Loaded {location}. The handler reloads when you save a file.")
        return True


class Watcher:
    """Detects when the user has saved a file.

    It polls, because a file system notification stops working when an editor or git replaces the
    watched file or folder.
    """

    def __init__(self, folder: Path, project: Path) -> None:
        self._folder = folder
        self._project = project
        self._tree = self._walk()
        self._walked_at = time.monotonic()
        self._read: dict[Path, Stamp] = {}
        self._written: set[Path] = set()

    def note(self, path: Path, is_written: bool) -> None:
        """Record that the handler is about to read or write a file.

        Changes to a file that the handler itself writes don't trigger a reload.
        """
        if is_written:
            self._written.add(path)
        elif path.suffix == ".py" or path.is_dir() or path.is_relative_to(self._project):
            self._read.setdefault(path, _stamp(path))

    def forget(self) -> None:
        self._read = {}

    def was_saved(self, is_quiet: bool) -> bool:
        """Return whether the user has saved a file since the last call.

        A busy handler may be writing logs. So unless the handler is idle (`is_quiet`), check only
        Python files and files that the handler has read.
        """
        saved = set()
        for path, before in list(self._read.items()):
            self._read[path] = _stamp(path)
            if self._read[path] != before:
                saved.add(path)
        if saved or time.monotonic() > self._walked_at + WALK_SECONDS:
            old_tree = self._tree
            self._tree = self._walk()
            self._walked_at = time.monotonic()
            changed = (path for path, _ in old_tree.items() ^ self._tree.items())
            saved |= {path for path in changed if is_quiet or path.suffix == ".py"}
        return bool(saved - self._written)

    def _walk(self) -> dict[Path, Stamp]:
        return {path: _stamp(path) for path in islice(_files(self._folder), MOST_FILES)}


def _files(root: Path) -> Iterator[Path]:
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = sorted(
            name for name in subfolders if not name.startswith(".") and name not in _NOT_SOURCE
        )
        for name in sorted(names):
            if not name.endswith(_EDITORS_OWN):
                yield Path(folder, name)


def _stamp(path: Path) -> Stamp:
    """Return a value that changes whenever the file does, or () if the file is missing."""
    with suppress(OSError):
        status = path.stat()
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    return ()
