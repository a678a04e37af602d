"""Kills the handler's process and every process that the handler started.

This module also runs as a separate process, so that it can clean up even if the command is killed.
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
    # Ignore Ctrl-C and similar signals, because this process must outlive the command to clean up.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        signal.signal(getattr(signal, name, signal.SIGINT), signal.SIG_IGN)
    # The parent writes `end_all`'s tag to stdin. `read()` then blocks until the parent closes the
    # pipe or exits.
    end_all(sys.stdin.read(), psutil.Process().create_time())
