"""Kills the handler's process and every process that the handler started.

This module also runs as a separate process, which does that cleanup if `dev` or `tail` is killed. A
thread in the handler's process couldn't do the job, because a handler that hangs in C code would
never let the thread run.
"""

import signal
import sys
from contextlib import suppress

import psutil

# This environment variable marks the handler's processes. Child processes inherit it, so they can
# be found even after their parent has exited.
TAG_VARIABLE = "VOTINOVA_PROCESS_TAG"


def end_all(tag: str, since: float) -> None:
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.create_time() >= since and process.environ().get(TAG_VARIABLE) == tag:
                for member in [*process.children(recursive=True), process]:
                    with suppress(psutil.Error):
                        member.kill()


if __name__ == "__main__":
    # Ignore the signals that are sent to every process of a terminal, so as to outlive the command.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        signal.signal(getattr(signal, name, signal.SIGINT), signal.SIG_IGN)
    # The command writes the tag to standard input. The read returns only when the command exits,
    # which closes the pipe.
    end_all(sys.stdin.read(), psutil.Process().create_time())
