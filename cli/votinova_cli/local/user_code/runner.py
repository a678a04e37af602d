"""Runs the user's handler in a process of its own, and starts a new one when that is needed."""

import secrets
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from multiprocessing.managers import BaseManager
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any, Self

import psutil

from votinova_receiver.consumer.records import Record
from votinova_receiver.consumer.sandbox import Sandbox
from votinova_shared.zips.location import TIMEOUT, Location

from ...terminal import keyboard_restorer
from . import child
from .child import Ending
from .loader import environment
from .reaper import TAG_VARIABLE, end_all

PATIENCE_SECONDS = 10  # after a save, how long an event may run before it is stopped and run again
# -P keeps the user's files from hiding ours. -B writes no bytecode, which would hide a second save
# within the same second.
_PYTHON = (sys.executable, "-P", "-B", "-u")
Records = dict[str, Record]


@dataclass
class Surroundings:
    """Only `dev` gives the last three. Under `tail`, AWS is real and nothing is reloaded."""

    shell: Mapping[str, str]
    identity: Mapping[str, str]  # the variables that say who the handler is on AWS, and where
    timeout: float = TIMEOUT
    account: str = "123456789012"
    profile: Mapping[str, Any] = field(default_factory=dict)  # its settings, such as `ca_bundle`
    answer_aws: Callable[..., Any] | None = None
    uses: Callable[[Path, bool], object] = lambda path, is_written: None
    is_outdated: Callable[[], bool] = lambda: False


class _Link(Sandbox):
    """What one process of the handler can call. The records outlast it."""

    def __init__(self, location: Location, around: Surroundings, records: Records) -> None:
        super().__init__()
        self.records, self._location, self._around = records, location, around
        self.events: SimpleQueue[str | None] = SimpleQueue()
        self.endings: SimpleQueue[Ending] = SimpleQueue()
        self.in_debugger = False

    def settings(self) -> tuple[Location, str, dict[str, Any], bool, float]:
        around, is_emulated = self._around, self._around.answer_aws is not None
        return self._location, around.account, dict(around.profile), is_emulated, around.timeout

    def identity(self) -> dict[str, str]:
        return dict(self._around.identity)

    def answer_aws(self, *request: Any) -> Any:
        return self._around.answer_aws and self._around.answer_aws(*request)

    def uses(self, path: Path, is_written: bool) -> None:
        self._around.uses(path, is_written)

    def debugging(self) -> None:
        self.in_debugger = True

    def next_event(self) -> str | None:
        return self.events.get()

    def report(self, ending: Ending) -> None:
        self.endings.put(ending)


class Runner:
    def __init__(self, location: Location, around: Surroundings) -> None:
        self.location, self.around = location, around
        self._link = _Link(location, around, {})
        self._process: subprocess.Popen[bytes] | None = None
        self._restore_keyboard = keyboard_restorer()

        class Manager(BaseManager):
            """A class of its own, since `register` changes the class."""

        Manager.register("link", lambda: self._link)
        key = secrets.token_hex(16)
        server: Any = Manager(("127.0.0.1", 0), key.encode()).get_server()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        self._address = f"{server.address[1]} {key}"
        self._reaper = subprocess.Popen(
            [*_PYTHON, "-m", f"{__package__}.reaper"], stdin=subprocess.PIPE, text=True
        )
        self._tag = secrets.token_hex(8)
        print(self._tag, end="", file=self._reaper.stdin, flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()
        self._reaper.communicate()

    @property
    def is_alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def load(self) -> Ending:
        """Start a new process. If the load fails, there is none, so no older code runs instead."""
        self._stop()
        self._link = _Link(self.location, self.around, self._link.records)
        ours = {child.ADDRESS_VARIABLE: self._address, TAG_VARIABLE: self._tag}
        try:
            variables = environment(self.location, self.around.shell)
            self._process = subprocess.Popen(
                [*_PYTHON, "-c", f"from {child.__name__} import main; main()"],
                cwd=self.location.root,
                env={**variables, **self.around.identity, **ours},
                stdout=2,  # what the user prints must not mix with --json
            )
        except OSError as error:
            return Ending("failed", None, (str(error),))
        if (ending := self._wait(max(self.around.timeout, TIMEOUT))).failure:
            self._stop()
        return ending

    def run(self, event: str) -> Ending:
        self._link.events.put(event)
        return self._wait(self.around.timeout)

    def _wait(self, timeout: float) -> Ending:
        assert self._process
        started, link = time.monotonic(), self._link
        link.in_debugger = False
        while True:
            code = self._process.poll()
            with suppress(Empty):
                return link.endings.get(timeout=0.05)
            now, is_outdated = time.monotonic(), self.around.is_outdated()
            if code is not None:
                why = f"Its process {f'got signal {-code}' if code < 0 else f'exited with {code}'}."
            elif is_outdated and (link.in_debugger or now > started + PATIENCE_SECONDS):
                why = "It was stopped, so that the saved code can run."
            elif now > started + timeout and not link.in_debugger:
                why = f"It timed out after {timeout:g} s."
            else:
                continue
            self._stop()
            return Ending("failed", now - started, (why,))

    def _stop(self) -> None:
        if process := self._process:
            end_all(self._tag, psutil.Process().create_time())
            process.kill()
            process.wait()
        self._process = None
        self._link.events.put(None)  # or the thread that served it would wait for good
        if self._link.in_debugger:
            self._restore_keyboard()
        # Its claims end with it, as they would by its timeout on Lambda.
        records = self._link.records
        records |= {id: replace(it, deadline=0) for id, it in list(records.items()) if it.deadline}
