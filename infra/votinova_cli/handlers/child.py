"""The process in which the user's handler runs. Its records and its AWS live in the command's.

It imports little, since whatever it does import hides a module of the user's with that name.
"""

import inspect
import json
import os
import signal
import sys
import sysconfig
import time
from collections.abc import Callable
from multiprocessing.managers import BaseManager
from pathlib import Path
from typing import Any, NamedTuple

from votinova_receiver.consumer import sandbox
from votinova_receiver.testing import make_context

from .loader import NoSuchHandler
from .tracebacks import users_traceback

ADDRESS_VARIABLE = "VOTINOVA_HOST"
TIMEOUT = 60
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")


class Ending(NamedTuple):
    """How a load or an event went."""

    outcome: str = "done"
    seconds: float | None = None
    failure: tuple[str, ...] = ()  # lines to show
    cause: str = ""  # the error's type


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the command's, which then ends this
    port, key = os.environ.pop(ADDRESS_VARIABLE).split()
    BaseManager.register("link")
    manager: Any = BaseManager(("127.0.0.1", int(port)), key.encode())
    manager.connect()
    link = manager.link()
    location, is_emulated = link.settings()
    if is_emulated:
        from .offline import send_aws_calls_to

        send_aws_calls_to(link.answer_aws)
    lines: list[Any] = []
    link.on_line = lines.append
    sys.addaudithook(_Observer(link))

    with sandbox.inside(link):
        try:
            function = location.load()
        except BaseException as error:
            link.report(_failure(error, None))
            return
        link.report(Ending())
        while event := link.next_event():
            lines.clear()
            link.report(_call(function, event, lines))


def _call(function: Callable[[Any, Any], object], event: str, lines: list[Any]) -> Ending:
    started = time.perf_counter()
    try:
        result = function(json.loads(event), make_context(timeout=TIMEOUT))
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("Lambda doesn't run an async handler. Put @once() on it.")
    except BaseException as error:
        return _failure(error, time.perf_counter() - started)
    outcomes = {str(line["outcome"]) for line in lines if "outcome" in line}
    outcomes = outcomes - {"ignored"} or outcomes
    return Ending(outcomes.pop() if len(outcomes) == 1 else "done", time.perf_counter() - started)


def _failure(error: BaseException, seconds: float | None) -> Ending:
    lines = [str(error)] if isinstance(error, NoSuchHandler) else users_traceback(error)
    return Ending("failed", seconds, tuple(lines), type(error).__name__)


class _Observer:
    """Tells the command where the user's modules lie, before they are read, and of a debugger."""

    def __init__(self, link: Any) -> None:
        self._link = link
        self._seen: set[str] = set()

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("builtins.breakpoint", "pdb.Pdb"):
            self._link.debugging()
        elif event == "open" and str(arguments[0]).endswith((".py", ".pyc")):
            folder = Path(arguments[0]).parent
            self._watch(str(folder.parent if folder.name == "__pycache__" else folder))
        elif event == "import":  # a module that is missing may be about to appear on the path
            for each in sys.path:
                self._watch(str(each))

    def _watch(self, folder: str) -> None:
        if folder not in self._seen:
            self._seen.add(folder)
            if not folder.startswith(_STANDARD_LIBRARY) and "-packages" not in folder:
                self._link.watch(Path(folder).absolute())
