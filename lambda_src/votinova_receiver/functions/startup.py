"""Builds a function's handler as cheaply as botocore allows (figures: docs/performance.md)."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .wiring import Wiring


@contextmanager
def cold_start() -> Iterator["Wiring"]:
    # Nearly all that start-up allocates lives as long as the process, so collecting it is wasted.
    gc.disable()
    try:
        from ..settings import Settings
        from .wiring import Wiring, function_session

        yield Wiring(Settings.from_environment(os.environ), function_session())
    finally:
        gc.freeze()
        gc.enable()
