"""The process in which the user's handler runs. Its `link` is the command's `_Link`.

It imports little, since whatever it does import hides a module of the user's with that name.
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
    """How a load or an event went."""

    outcome: str = "done"
    seconds: float | None = None
    failure: tuple[str, ...] = ()  # lines to show
    cause: str = ""  # the error's type
    exit_code: int = 0


def main() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the command's, which then ends this
    port, key = os.environ.pop(ADDRESS_VARIABLE).split()
    BaseManager.register("link")
    manager: Any = BaseManager(("127.0.0.1", int(port)), key.encode())
    manager.connect()
    link = manager.link()
    location, account, settings, is_emulated, timeout = link.settings()
    if hasattr(os, "fork"):  # a fork that shared our connection would take our answers
        os.register_at_fork(after_in_child=lambda: vars(link._tls).clear())
    logging.getLogger().addHandler(logging.StreamHandler())  # as Lambda gives the root logger one
    pid = os.getpid()
    act_as(link.identity, settings)
    if is_emulated:
        send_aws_calls_to(link.answer_aws)
    lines: list[Any] = []
    link.on_line = lines.append
    sys.addaudithook(observer := _Observer(link))

    def report(ending: Ending) -> None:
        if os.getpid() != pid:  # a fork has left the handler, and must not take the next event
            os._exit(ending.exit_code)
        if ending.cause in ("ImportError", "ModuleNotFoundError"):
            observer.note_import_paths()
            hint = f"Here, packages come from {sys.prefix}, and your modules from --root."
            ending = ending._replace(failure=(*ending.failure, hint))
        link.report(ending)

    with sandbox.inside(link), suppress(EOFError, ConnectionError):  # the command was killed
        try:
            function = load(location)
        except BaseException as error:
            report(_failure(error, None))
            return
        report(Ending())
        while event := link.next_event():
            lines.clear()
            os.environ.update(link.identity())  # for the programs that it starts
            report(_call(function, event, _start_invocation(account, timeout), lines))


def _start_invocation(account: str, timeout: float) -> object:
    root = f"1-{int(time.time()):x}-{os.urandom(12).hex()}"
    os.environ["_X_AMZN_TRACE_ID"] = f"Root={root};Parent={os.urandom(8).hex()};Sampled=0"
    context, region = make_context(timeout=timeout), os.environ.get("AWS_REGION")
    context.invoked_function_arn = f"arn:aws:lambda:{region}:{account}:function:local"
    context.log_stream_name = os.environ.get("AWS_LAMBDA_LOG_STREAM_NAME", "")
    return context


def _call(function: Callable[..., object], event: str, context: object, lines: list[Any]) -> Ending:
    started = time.perf_counter()
    try:
        result = function(json.loads(event), context)
        if inspect.iscoroutine(result):
            result.close()
            raise TypeError("Lambda doesn't run an async handler. Put @once() on it.")
        if not isinstance(result, bytes):  # Lambda fails a result that it can't send as JSON
            json.dumps(result, default=float)
    except BaseException as error:
        return _failure(error, time.perf_counter() - started)
    outcomes = {str(line["outcome"]) for line in lines if "outcome" in line}
    outcomes = outcomes - {"ignored"} or outcomes
    return Ending(outcomes.pop() if len(outcomes) == 1 else "done", time.perf_counter() - started)


def _failure(error: BaseException, seconds: float | None) -> Ending:
    lines = [str(error)] if isinstance(error, NoSuchHandler) else users_traceback(error)
    code = (error.code or 0) if isinstance(error, SystemExit) else 1
    cause = type(error).__name__
    return Ending("failed", seconds, tuple(lines), cause, code if isinstance(code, int) else 1)


class _Observer:
    """Tells the command which files the handler uses, before it does, and of a debugger."""

    def __init__(self, link: Any) -> None:
        self._link = link
        self._seen: set[tuple[str, bool]] = set()

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in ("builtins.breakpoint", "pdb.Pdb"):
            self._link.debugging()
        elif event == "open" and isinstance(arguments[0], str | Path):
            self._note(str(arguments[0]), bool(arguments[2] & (os.O_WRONLY | os.O_RDWR)))
        elif event == "os.rename":
            self._note(os.fsdecode(arguments[1]), True)

    def note_import_paths(self) -> None:
        """A missing module may be about to appear in one of these, which changes the folder."""
        modules = filter(inspect.ismodule, list(sys.modules.values()))
        packages = (vars(each).get("__path__") or () for each in modules)
        for folder in (*sys.path, *(each for paths in packages for each in paths)):
            self._note(str(folder), False)

    def _note(self, name: str, is_written: bool) -> None:
        if (name, is_written) in self._seen:
            return
        self._seen.add((name, is_written))
        path = Path(os.path.abspath(name))  # noqa: PTH100 - it also takes out ".."
        if path.parent.name == "__pycache__":
            path = path.parent.with_name(f"{path.name.partition('.')[0]}.py")
        if not name.startswith(_STANDARD_LIBRARY) and not _LIBRARIES & set(path.parts):
            self._link.uses(path, is_written)


def users_traceback(error: BaseException) -> list[str]:
    report = traceback.TracebackException.from_exception(error)
    _trim(report)
    return "".join(report.format()).removesuffix("\n").split("\n")


def _trim(report: traceback.TracebackException) -> None:
    frames = [frame for frame in report.stack if not frame.filename.startswith(_OURS)]
    # importlib and asyncio stand between our frames and the user's first.
    report.stack[:] = dropwhile(lambda frame: frame.filename.startswith(_STANDARD_LIBRARY), frames)
    for other in (report.__cause__, report.__context__, *(report.exceptions or ())):
        if other:
            _trim(other)
