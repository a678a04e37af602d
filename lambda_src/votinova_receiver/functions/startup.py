"""Keeps the cold start of a Lambda function short (measurements: docs/performance.md)."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .wiring import Wiring


@contextmanager
def cold_start() -> Iterator["Wiring"]:
    # Pause garbage collection during start-up. Nearly everything allocated now lives as long as the
    # process, so a collection would only waste time.
    gc.disable()
    try:
        from ..settings import Settings
        from .wiring import Wiring, function_session

        yield Wiring(Settings.from_environment(os.environ), function_session())
    finally:
        gc.freeze()
        gc.enable()
