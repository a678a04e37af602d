"""Feeds the user's handler under `dev`, and loads it afresh after each save."""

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

# These would send the handler's calls past the emulator.
_ELSEWHERE = ("AWS_ENDPOINT_URL", "AWS_IGNORE_CONFIGURED_", "AWS_USE_FIPS_", "AWS_USE_DUALSTACK_")
QUIET_SECONDS = 1
SETTLE_SECONDS = 0.1  # a checkout writes its files one by one
MOST_FILES = 3000  # in the handler's folder; what it reads is always watched
WALK_SECONDS = 0.25
_NOT_SOURCE = ("__pycache__", "build", "cdk.out", "dist", "node_modules", "site-packages", "venv")
_EDITORS_OWN = ("~", ".swp", ".swx", ".DS_Store")

Stamp = tuple[int, ...]


class Reloader:
    def __init__(
        self, location: Location, cloud: Cloud, shell: Mapping[str, str], timeout: int
    ) -> None:
        self._cloud, self._watcher = cloud, Watcher(location.folder, location.start)
        around = Surroundings(
            {name: it for name, it in shell.items() if not name.startswith(_ELSEWHERE)},
            OFFLINE,
            timeout,
            answer_aws=cloud.answer_aws,
            uses=self._watcher.note,
            is_outdated=lambda: self._look(is_busy=True),
        )
        self.runner = Runner(location, around)
        self.events: deque[str] = deque()
        self.busy_at = time.monotonic()  # when `dev` or the handler last may have written a file
        self._kept: list[str] = []  # until the next save
        self._is_outdated = self._is_broken = False

    def advance(self) -> bool:
        """Do the next thing that there is to do. Return False if there was none."""
        if self._look(is_busy=False):
            self._reload()
        elif not self.events:
            return False
        elif not self._is_broken and not self.runner.is_alive:
            self.load()
        elif self._is_broken:
            self._kept.append(event := self.events.popleft())
            show_event(event, "kept")
        elif not run_and_show(self.runner, event := self.events.popleft()):
            self._kept.append(event)
        self._look(is_busy=True)  # what the handler has just written is no save
        return True

    def _look(self, is_busy: bool) -> bool:
        """Return whether a file has been saved since the last load."""
        now = time.monotonic()
        self.busy_at = now if is_busy else self.busy_at
        self._is_outdated |= self._watcher.was_saved(is_quiet=now > self.busy_at + QUIET_SECONDS)
        return self._is_outdated

    def _reload(self) -> None:
        while self._is_outdated:
            self._is_outdated = False
            time.sleep(SETTLE_SECONDS)
            self._look(is_busy=True)
        if self.load() and not self._look(is_busy=True):
            kept, self._kept = self._kept, []
            again = f" Running {count(len(kept), 'event')} again." if kept else ""
            print_note(f"Reloaded {self.runner.location}.{again}", "bold")
            self.events.extendleft(reversed(kept))

    def load(self, first: bool = False) -> bool:
        self._watcher.forget()
        location, ending = self.runner.location, self.runner.load()
        if not first and re.search("ResourceInUse|Exists|AlreadyOwned", ending.cause):
            print_note("Your code creates AWS resources on import, so they start afresh.", "yellow")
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
            print_note(f"Loaded {location}. Save a file to reload it.")
        return True


class Watcher:
    """Tells when the user has saved a file.

    It looks at paths, and doesn't subscribe to the system's events. Those follow a file or a
    folder, and are lost when an editor or git puts another in its place.
    """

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
