"""Notices lock files that the synth doesn't read, so that no lock is passed over in silence."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from votinova_shared.zips.git import is_checkout

from ..validation import ConfigurationError

THIS_PACKAGE = "votinova-receiver"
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
    """Up to the top of the checkout, and never in or above the home folder."""
    yield from locks_in(folder)
    if not (is_checkout(folder) or Path.home().is_relative_to(folder.parent)):
        yield from locks_in_and_above(folder.parent)


def disagreement(dependencies: list[str], locked: list[Any]) -> str | None:
    """The first of a project's dependencies that the locked packages don't satisfy."""
    for requirement in map(Requirement, dependencies):
        name = canonicalize_name(requirement.name)
        versions = [package.get("version") for package in locked if package["name"] == name]
        if not versions and (requirement.marker or name == THIS_PACKAGE):
            continue
        # A local folder has no version in the lock.
        if not any(
            not version or requirement.specifier.contains(version, True) for version in versions
        ):
            return str(requirement)
    return None


def refusal(lock: Path) -> ConfigurationError:
    return ConfigurationError(
        f"The synth can't install the versions in {os.path.relpath(lock)}, and other versions "
        f"would be untested. {how_to_use(lock)}"
    )


def how_to_use(lock: Path) -> str:
    if lock.name == UV_LOCK:
        project = os.path.relpath(lock.with_name("pyproject.toml"))
        return f'To install the locked versions, pass requirements="{project}".'
    if lock.name in (RYE_LOCK, "requirements.txt"):
        return f'To install the locked versions, pass requirements="{os.path.relpath(lock)}".'
    exported = os.path.relpath(lock.with_name("requirements.txt"))
    if command := _EXPORT_COMMANDS.get(lock.name):
        step = f"run `{command}` in its folder"
    else:
        step = "export them to a requirements.txt with the tool that wrote the lock"
    return f'To install the locked versions, {step}, and pass requirements="{exported}".'
