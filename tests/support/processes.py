"""The command line as a process of its own."""

import re
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.support.rig import COMMAND, wait_for
from votinova_cli.main import make_app


def run(*arguments, **more):
    return subprocess.run(
        [COMMAND, *arguments], capture_output=True, text=True, timeout=120, **more
    )


class Dev:
    def __init__(self, folder):
        self._folder, self._read = folder, 0

    @property
    def out(self):
        return (self._folder / "out").read_text()

    @property
    def err(self):
        return (self._folder / "err").read_text()

    def expect(self, pattern):
        """Wait for more messages, up to one that matches. Return them."""
        found = wait_for(lambda: re.search(pattern, self.err[self._read :]), why=lambda: self.err)
        self._read += found.end()
        return found.string[: found.end()]

    def send(self, event_type, *more):
        """The command, but in this process, which saves starting one."""
        words = ["send", event_type, "--url", self.url, *more]
        assert make_app("send")(words, standalone_mode=False) == 0


@contextmanager
def dev(*arguments, **more):
    # A test run that was started in the background would pass on its deafness to Ctrl-C.
    more["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    folder = Path(tempfile.mkdtemp())
    with (
        (folder / "out").open("w") as out,
        (folder / "err").open("w") as err,
        subprocess.Popen(
            [COMMAND, "dev", "--port", "0", *arguments], stdout=out, stderr=err, **more
        ) as process,
    ):
        try:
            server = Dev(folder)
            server.process = process
            server.url = server.expect(r"http://\S+\n").split()[-1]
            yield server
            if process.returncode is None:
                process.send_signal(signal.SIGINT)
                assert process.wait(30) == 0
            assert "/votinova_" not in server.err, "a traceback of ours"
        finally:
            process.kill()
