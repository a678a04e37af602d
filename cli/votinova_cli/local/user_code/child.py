"""The child process in which the user's handler runs.

It talks to the parent process through `link`, a multiprocessing proxy.

Import few modules here. If this file imports `queue`, for example, the handler can no longer import
its own `queue.py`.
"""

import inspect
import json
import logging
import os
import signal
import sys
import sysconfig
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from itertools import dropwhile
from multiprocessing.managers import BaseManager
from pathlib import Path
from typing import Any, NamedTuple

import votinova_cli
import votinova_receiver
from votinova_receiver.consumer import sandbox
from votinova_receiver.testing import make_context
from votinova_shared.zips.location import NoSuchHandler

from .loader import load
from .offline import act_as, send_aws_calls_to

ADDRESS_VARIABLE = "VOTINOVA_HOST"
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_LIBRARIES = {"site-packages", "dist-packages"}
_OURS = (votinova_cli.__path__[0], votinova_receiver.__path__[0], "<frozen")


class Ending(NamedTuple):
    """The result of loading the handler, or of running it on one event."""

    outcome: str = "done"
    seconds: float | None = None
    failure: tuple[str, ...] = ()  # the lines that describe the failure; empty on success
    cause: str = ""  # the name of the exception's class
    exit_code: int = 0


def main() -> None:
    # Ignore Ctrl-C. The parent handles it, and then ends this process.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    port, key = os.environ.pop(ADDRESS_VARIABLE).split()
    BaseManager.register("link")
    manager: Any = BaseManager(("127.0.0.1", int(port)), key.encode())
    manager.connect()
    link = manager.link()
    location, account, settings, is_emulated, timeout = link.settings()
    # If the handler forks, make the forked process open its own connection to the parent. On a
    # shared connection, either process could read the other's replies.
    if hasattr(os, "fork"):
        os.register_at_fork(after_in_child=lambda: vars(link._tls).clear())
    # Lambda attaches a logging handler to the root logger, so do the same here.
    logging.getLogger().addHandler(logging.StreamHandler())
    pid = os.getpid()
    act_as(link.identity, settings)
    if is_emulated:
        send_aws_calls_to(link.answer_aws)
    lines: list[Any] = []
    link.on_line = lines.append
    observer = _Observer(link)
    sys.addaudithook(observer)

    def report(ending: Ending) -> None:
        # If the handler forked, the forked process may return here too. Exit that process, so that
        # it doesn't take the next event.
        if os.getpid() != pid:
            os._exit(ending.exit_code)
        if ending.cause in ("ImportError", "ModuleNotFoundError"):
            observer.note_import_paths()
            hint = f"Your packages come from {sys.prefix}. Your own modules come from --root."
            ending = ending._replace(failure=(*ending.failure, hint))
        link.report(ending)

    # EOFError or ConnectionError means that the parent was killed, so exit quietly.
    with sandbox.inside(link), suppress(EOFError, ConnectionError):
        try:
            function = load(location)
        except BaseException as error:
            report(_failure(error, None))
            return
        report(Ending())
        while event := link.next_event():
            lines.clear()
            # Refresh the AWS credentials in the environment, for any subprocess of the handler.
            os.environ.update(link.identity())
            report(_call(function, event, _start_invocation(account, timeout), lines))


def _start_invocation(account: str, timeout: float) -> object:
    """Set a new X-Ray trace id as Lambda does, and return the invocation's context object."""
    root = f"1-{int(time.time()):x}-{os.urandom(12).hex()}"
    os.environ["_X_AMZN_TRACE_ID"] = f"Root={root};Parent={os.urandom(8).hex()};Sampled=0"
    context = make_context(timeout=timeout)
    region = os.environ.get("AWS_REGION")
    context.invoked_function_arn = f"arn:aws:lambda:{region}:{account}:function:local"
    context.log_stream_name = os.environ.get("AWS_LAMBDA_LOG_STREAM_NAME", "")
    return context


def _call(function: Callable[..., object], event: str, context: object, lines: list[Any]) -> Ending:
    started = time.perf_counter()
    try:
        result = function(json.loads(event), context)
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("Lambda doesn't await an async handler. Add @once(), which awaits it.")
        # Lambda fails an invocation whose result can't be serialised as JSON, so do the same.
        if not isinstance(result, bytes):
            json.dumps(result, default=float)
    except BaseException as error:
        return _failure(error, time.perf_counter() - started)
    outcomes = {str(line["outcome"]) for line in lines if "outcome" in line}
    if len(outcomes) > 1:
        outcomes.discard("ignored")
    outcome = outcomes.pop() if len(outcomes) == 1 else "done"
    return Ending(outcome, time.perf_counter() - started)


def _failure(error: BaseException, seconds: float | None) -> Ending:
    lines = [str(error)] if isinstance(error, NoSuchHandler) else users_traceback(error)
    return Ending("failed", seconds, tuple(lines), type(error).__name__, _exit_code(error))


def _exit_code(error: BaseException) -> int:
    if not isinstance(error, SystemExit):
        return 1
    code = error.code or 0
    return code if isinstance(code, int) else 1


class _Observer:
    """A `sys.addaudithook` hook that reports opened files and debugger use to the parent."""

    def __init__(self, link: Any) -> None:
        self._link = link
        self._seen: set[tuple[str, bool]] = set()

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("builtins.breakpoint", "pdb.Pdb"):
            self._link.debugging()
        elif event == "open" and isinstance(arguments[0], str | Path):
            path, _mode, flags = arguments
            self._note(str(path), is_written=bool(flags & (os.O_WRONLY | os.O_RDWR)))
        elif event == "os.rename":
            self._note(os.fsdecode(arguments[1]), True)

    def note_import_paths(self) -> None:
        """Ask the parent process to watch every import folder for changes.

        The handler then reloads when the user adds a missing module.
        """
        folders = list(sys.path)
        for module in list(sys.modules.values()):
            if inspect.ismodule(module):
                folders += vars(module).get("__path__") or ()
        for folder in folders:
            self._note(str(folder), False)

    def _note(self, name: str, is_written: bool) -> None:
        if (name, is_written) in self._seen:
            return
        self._seen.add((name, is_written))
        path = Path(os.path.abspath(name))  # noqa: PTH100 - unlike Path.absolute, removes ".."
        if path.parent.name == "__pycache__":
            path = path.parent.with_name(f"{path.name.partition('.')[0]}.py")
        if not name.startswith(_STANDARD_LIBRARY) and not _LIBRARIES & set(path.parts):
            self._link.uses(path, is_written)


def users_traceback(error: BaseException) -> list[str]:
    """Return the lines of the error's traceback, without the frames of this project's own code."""
    report = traceback.TracebackException.from_exception(error)
    _trim(report)
    return "".join(report.format()).removesuffix("\n").split("\n")


def _trim(report: traceback.TracebackException) -> None:
    frames = [frame for frame in report.stack if not frame.filename.startswith(_OURS)]
    # Also drop the frames of importlib and asyncio, which come before the user's first frame.
    report.stack[:] = dropwhile(lambda frame: frame.filename.startswith(_STANDARD_LIBRARY), frames)
    for other in (report.__cause__, report.__context__, *(report.exceptions or ())):
        if other:
            _trim(other)
