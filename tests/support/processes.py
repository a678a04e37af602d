"""The command line as a process of its own."""

import re
import signal
import subprocess
from contextlib import contextmanager

from tests.support.rig import COMMAND


def run(*arguments, **more):
    return subprocess.run(
        [COMMAND, *arguments], capture_output=True, text=True, timeout=120, **more
    )


@contextmanager
def dev(*arguments, **more):
    command = [COMMAND, "dev", "--port", "0", *arguments]
    pipe = subprocess.PIPE
    # A test run that was started in the background would pass on its deafness to Ctrl-C.
    more["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, stdout=pipe, stderr=pipe, text=True, **more) as process:
        try:
            process.url = re.search(r"http://\S+", process.stderr.readline())[0]
            yield process
            process.send_signal(signal.SIGINT)
            process.rest = process.communicate(timeout=30)
            assert process.returncode == 0
        finally:
            process.kill()
