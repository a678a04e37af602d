"""Notices lock files that the synth doesn't read, so that no lock is passed over in silence."""

import os
from collections.abc import Iterator
from pathlib import Path

from ..validation import ConfigurationError

UV_LOCK = "uv.lock"
RYE_LOCK = "requirements.lock"  # it has the format of a requirements file
_EXPORT_COMMANDS = {
    "poetry.lock": "poetry export --output requirements.txt",
    "pdm.lock": "pdm export --prod --output requirements.txt",
    "Pipfile.lock": "pipenv requirements > requirements.txt",
}
_LOCK_PATTERNS = (
    *_EXPORT_COMMANDS,
    UV_LOCK,
    "pylock.toml",
    "pylock.*.toml",
    RYE_LOCK,
    "pixi.lock",
    "conda-lock.yml",
)


def locks_in(folder: Path) -> list[Path]:
    return [lock for pattern in _LOCK_PATTERNS for lock in sorted(folder.glob(pattern))]


def locks_in_and_above(folder: Path) -> Iterator[Path]:
    """Up to the first folder that also holds the CDK app, which is taken for the project."""
    for place in (folder, *folder.parents):
        yield from locks_in(place)
        if Path.cwd().is_relative_to(place):
            return


def refusal(lock: Path) -> ConfigurationError:
    return ConfigurationError(
        f"The synth can't install the versions in {os.path.relpath(lock)}, and other versions "
        f"would be untested. {how_to_use(lock)}"
    )


def how_to_use(lock: Path) -> str:
    if lock.name == UV_LOCK:
        project = os.path.relpath(lock.with_name("pyproject.toml"))
        return f'To install the locked versions, pass requirements="{project}".'
    if lock.name == RYE_LOCK:
        return f'To install the locked versions, pass requirements="{os.path.relpath(lock)}".'
    exported = os.path.relpath(lock.with_name("requirements.txt"))
    if command := _EXPORT_COMMANDS.get(lock.name):
        step = f"run `{command}` in its folder"
    else:
        step = "export them to a requirements.txt with the tool that wrote the lock"
    return f'To install the locked versions, {step}, and pass requirements="{exported}".'
