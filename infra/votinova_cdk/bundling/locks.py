"""Finds a project's lock files, such as poetry.lock, and tells the user how to use them."""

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
RYE_LOCK = "requirements.lock"  # Rye's lock file has the format of a requirements file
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
    """Yield the lock files in `folder` and in its parents, up to the root of the git checkout.

    The search never climbs into the home folder, or into a folder above it.
    """
    yield from locks_in(folder)
    if not (is_checkout(folder) or Path.home().is_relative_to(folder.parent)):
        yield from locks_in_and_above(folder.parent)


def disagreement(dependencies: list[str], locked: list[Any]) -> str | None:
    """Return the first dependency that the locked packages don't satisfy, or None."""
    for requirement in map(Requirement, dependencies):
        name = canonicalize_name(requirement.name)
        versions = [package.get("version") for package in locked if package["name"] == name]
        if not versions and (requirement.marker or name == THIS_PACKAGE):
            continue
        # A package from a local folder has no locked version, so accept it.
        if not any(
            not version or requirement.specifier.contains(version, prereleases=True)
            for version in versions
        ):
            return str(requirement)
    return None


def refusal(lock: Path) -> ConfigurationError:
    return ConfigurationError(
        f"The synth stopped, because it can't read the lock file {os.path.relpath(lock)} directly. "
        f"Ignoring that file could deploy versions that you haven't tested. {how_to_use(lock)}"
    )


def how_to_use(lock: Path) -> str:
    if lock.name == UV_LOCK:
        project = os.path.relpath(lock.with_name("pyproject.toml"))
        return f'To install the locked versions, pass requirements="{project}".'
    if lock.name in (RYE_LOCK, "requirements.txt"):
        return f'To install the locked versions, pass requirements="{os.path.relpath(lock)}".'
    exported = os.path.relpath(lock.with_name("requirements.txt"))
    if command := _EXPORT_COMMANDS.get(lock.name):
        step = f"run `{command}` in the lock file's folder"
    else:
        step = "export them to a requirements.txt with the tool that wrote the lock"
    return f'To install the locked versions, {step}, and pass requirements="{exported}".'
