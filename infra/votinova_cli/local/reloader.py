"""Feeds the user's handler under `dev`, and loads it afresh after each save."""

import re
import time
from collections import deque

from ..errors import UserError
from ..handlers.loader import Location, NoSuchHandler
from ..handlers.outlets import run_and_show, show_event, show_failure
from ..handlers.runner import Runner, Surroundings
from ..terminal import count, print_note
from .cloud import Cloud
from .watcher import Watcher

QUIET_SECONDS = 1
SETTLE_SECONDS = 0.1  # a checkout writes its files one by one


class Reloader:
    def __init__(self, location: Location, cloud: Cloud) -> None:
        self._cloud, self._watcher = cloud, Watcher(location.folder, location.start)
        around = Surroundings(
            cloud.answer_aws, self._watcher.note, lambda: self._look(is_busy=True)
        )
        self.runner = Runner(location, around)
        self.events: deque[str] = deque()
        self.busy_at = time.monotonic()
        self._kept: list[str] = []  # until the next save
        self._is_outdated = self._is_broken = False

    def start(self) -> None:
        self._load(first=True)

    def step(self) -> bool:
        """Do the next thing that there is to do. Return False if there was none."""
        if self._look(is_busy=False):
            self._reload()
        elif not self.events:
            return False
        elif not self._is_broken and not self.runner.is_alive:
            self._load()
        elif self._is_broken:
            self._kept.append(event := self.events.popleft())
            show_event(event, "kept")
        elif not run_and_show(self.runner, event := self.events.popleft()):
            self._kept.append(event)
        self._look(is_busy=True)  # what the handler has just written is no save
        return True

    def _look(self, is_busy: bool) -> bool:
        now = time.monotonic()
        self.busy_at = now if is_busy else self.busy_at
        self._is_outdated |= self._watcher.was_saved(is_quiet=now > self.busy_at + QUIET_SECONDS)
        return self._is_outdated

    def _reload(self) -> None:
        while self._is_outdated:
            self._is_outdated = False
            time.sleep(SETTLE_SECONDS)
            self._look(is_busy=True)
        if self._load() and not self._look(is_busy=True):
            kept, self._kept = self._kept, []
            again = f" Running {count(len(kept), 'event')} again." if kept else ""
            print_note(f"Reloaded {self.runner.location}.{again}", "bold")
            self.events.extendleft(reversed(kept))

    def _load(self, first: bool = False) -> bool:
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
        elif first:
            print_note(f"Loaded {location}. Save a file to reload it.")
        return not self._is_broken
