"""Ends the handler's processes. Run as a process itself, it does that if the command is killed.

A thread of the handler's process couldn't: a handler that hangs in C code never lets it run.
"""

import signal
import sys
from contextlib import suppress

import psutil

# Inherited, so that it also finds a process whose parent has gone.
TAG_VARIABLE = "VOTINOVA_PROCESS_TAG"


def end_all(tag: str, since: float) -> None:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.create_time() >= since and process.environ().get(TAG_VARIABLE) == tag:
                for member in [*process.children(recursive=True), process]:
                    with suppress(psutil.Error):
                        member.kill()


if __name__ == "__main__":
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):  # those that come for a whole terminal
        signal.signal(getattr(signal, name, signal.SIGINT), signal.SIG_IGN)
    end_all(sys.stdin.read(), psutil.Process().create_time())  # the pipe ends when the command does
