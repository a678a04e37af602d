"""Ends the handler's processes. Run as a process itself, it does that if the command is killed.

A thread of the handler's process couldn't: a handler that hangs in C code never lets it run.
"""

import signal
import sys
from contextlib import suppress

import psutil


def end_tree(root: psutil.Process) -> None:
    with suppress(psutil.Error):
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.Error):
                process.kill()


if __name__ == "__main__":
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):  # those that come for a whole terminal
        signal.signal(getattr(signal, name, signal.SIGINT), signal.SIG_IGN)
    latest = None
    for line in sys.stdin:  # which ends when the command does, however that happens
        with suppress(psutil.Error):
            latest = psutil.Process(int(line))
    if latest:
        end_tree(latest)
