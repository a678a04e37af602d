import types

import pytest

from votinova_cli import tail


@pytest.fixture
def between_polls(monkeypatch):
    """Runs one step after each poll, and then presses Ctrl-C."""

    def install(*steps):
        waiting = list(steps)

        def sleep(seconds):
            if not waiting:
                raise KeyboardInterrupt
            waiting.pop(0)()

        monkeypatch.setattr(tail, "time", types.SimpleNamespace(sleep=sleep))

    return install
