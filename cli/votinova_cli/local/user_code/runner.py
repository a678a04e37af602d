"""Runs the user's handler in a child process, and replaces that process when needed."""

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

# If the user saves a file while the handler is running, the new code can't load until that run
# ends. So stop the run once it has lasted this long, counted from the start of the run.
PATIENCE_SECONDS = 10
# -P stops the user's files from shadowing our modules. -B turns off .pyc files, which could be
# stale if the user saves a file twice within one second.
_PYTHON = (sys.executable, "-P", "-B", "-u")
Records = dict[str, Record]


@dataclass
class Surroundings:
    """The environment in which the user's handler runs.

    The `dev` command uses the last three fields to emulate AWS and to detect edited files.
    """

    shell: Mapping[str, str]
    identity: Mapping[str, str]  # the environment variables for the AWS credentials and region
    timeout: float = TIMEOUT
    account: str = "123456789012"
    profile: Mapping[str, Any] = field(default_factory=dict)  # AWS settings, such as `ca_bundle`
    answer_aws: Callable[..., Any] | None = None
    uses: Callable[[Path, bool], object] = lambda path, is_written: None
    is_outdated: Callable[[], bool] = lambda: False


class _Link(Sandbox):
    """The methods that the handler's process can call in this parent process."""

    def __init__(self, location: Location, around: Surroundings, records: Records) -> None:
        super().__init__()
        self.records = records
        self._location = location
        self._around = around
        self.events: SimpleQueue[str | None] = SimpleQueue()
        self.endings: SimpleQueue[Ending] = SimpleQueue()
        self.in_debugger = False

    def settings(self) -> tuple[Location, str, dict[str, Any], bool, float]:
        around = self._around
        is_emulated = around.answer_aws is not None
        return self._location, around.account, dict(around.profile), is_emulated, around.timeout

    def identity(self) -> dict[str, str]:
        return dict(self._around.identity)

    def answer_aws(self, *request: Any) -> Any:
        answer = self._around.answer_aws
        return answer(*request) if answer else None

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
        self.location = location
        self.around = around
        self._link = _Link(location, around, {})
        self._process: subprocess.Popen[bytes] | None = None
        self._restore_keyboard = keyboard_restorer()

        class Manager(BaseManager):
            """Each runner needs its own subclass, because `register` modifies the class."""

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
        """Stop the handler's process, and load the handler in a new process.

        If the load fails, no process is left running, so outdated code never handles an event.
        """
        self._stop()
        # Keep the records of handled events, so that the new process still skips duplicates.
        self._link = _Link(self.location, self.around, self._link.records)
        ours = {child.ADDRESS_VARIABLE: self._address, TAG_VARIABLE: self._tag}
        try:
            variables = environment(self.location, self.around.shell)
            self._process = subprocess.Popen(
                [*_PYTHON, "-c", f"from {child.__name__} import main; main()"],
                cwd=self.location.root,
                env={**variables, **self.around.identity, **ours},
                stdout=2,  # standard error, so that the handler's output doesn't mix with --json
            )
        except OSError as error:
            return Ending("failed", None, (str(error),))
        ending = self._wait(max(self.around.timeout, TIMEOUT))
        if ending.failure:
            self._stop()
        return ending

    def run(self, event: str) -> Ending:
        self._link.events.put(event)
        return self._wait(self.around.timeout)

    def _wait(self, timeout: float) -> Ending:
        """Return the next result from the handler's process, or a failure if it exits or hangs."""
        assert self._process
        started = time.monotonic()
        link = self._link
        link.in_debugger = False
        while True:
            code = self._process.poll()
            with suppress(Empty):
                return link.endings.get(timeout=0.05)
            now = time.monotonic()
            is_outdated = self.around.is_outdated()
            if code is not None:
                how = f"got signal {-code}" if code < 0 else f"exited with {code}"
                why = f"The handler's process {how}."
            elif is_outdated and (link.in_debugger or now > started + PATIENCE_SECONDS):
                why = "The handler was stopped, so that the code that you saved can run."
            elif now > started + timeout and not link.in_debugger:
                why = f"The handler timed out after {timeout:g} s."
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
        # Wake the thread that is waiting in `next_event`, which would otherwise wait forever.
        self._link.events.put(None)
        if self._link.in_debugger:
            self._restore_keyboard()
        # `@once()` locks an event while the handler runs, and a killed handler leaves its lock
        # behind. Clear those locks, or the next run would be refused.
        records = self._link.records
        for id, record in list(records.items()):
            if record.deadline:
                records[id] = replace(record, deadline=0)
