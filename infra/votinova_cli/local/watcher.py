"""Tells when a file under a folder is saved."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import watchfiles

from ..terminal import print_note

_NOT_SOURCE = ("cdk.out", "site-packages", "venv", "dist", "build")


@contextmanager
def watching(folder: Path, on_save: Callable[[set[Path]], None]) -> Iterator[None]:
    ready, stop = threading.Event(), threading.Event()
    usual = watchfiles.DefaultFilter()

    def is_source(change: watchfiles.Change, path: str) -> bool:
        inside = Path(os.path.relpath(path, folder))
        hidden = any(part.startswith(".") or part in _NOT_SOURCE for part in inside.parts[:-1])
        return not hidden and usual(change, str(inside))

    def watch() -> None:
        try:
            for changes in watchfiles.watch(
                folder,
                watch_filter=is_source,
                stop_event=stop,
                rust_timeout=100,
                yield_on_timeout=True,
                ignore_permission_denied=True,
            ):
                ready.set()
                if changes:
                    on_save({Path(path) for _, path in changes})
        except (OSError, RuntimeError) as error:
            print_note(f"Can't watch {folder}, so restart after an edit: {error}", "yellow")
        finally:
            ready.set()

    thread = threading.Thread(target=watch, daemon=True)
    thread.start()
    ready.wait()
    try:
        yield
    finally:
        stop.set()
        thread.join()
