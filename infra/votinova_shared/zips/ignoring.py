"""Decides which files go into a zip, from `exclude=`, the built-in patterns and git's rules."""

import functools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from votinova_receiver.errors import VotinovaError

from .git import Git

BY_GIT = "git ignores it"
BY_EXCLUDE = "it is excluded"
_NEVER_CODE = (".*", "*.pyc", "__pycache__", "cdk.out", "node_modules")
# Requirements and lock files stay out, because they can hold the token for a private package index.
_PACKAGE_LISTS = ("requirements.txt", "/requirements[-_.]*.txt", "/requirements/*.txt", "uv.lock")
# A folder with one of these files is a virtual environment, a cache, or `cdk synth` output.
_MARKS_OF_A_TOOLS_FOLDER = ("pyvenv.cfg", "conda-meta/history", "CACHEDIR.TAG", "cdk.out")


class LeftOut(NamedTuple):
    """A file or folder that is left out of the zip, and the reason."""

    name: str  # the path of the file or folder, relative to the zip's root
    why: str


class Files:
    """The files below `root` that go into a zip. Paths in `unwanted` are left out."""

    def __init__(self, root: Path, exclude: Sequence[str] = (), unwanted: Collection[Path] = ()):
        self.root = root
        self._unwanted = {Path(os.path.realpath(path)) for path in unwanted}
        self._patterns = _parse([*_NEVER_CODE, *_PACKAGE_LISTS, *exclude])
        self._brought_back = [line.lstrip("!/") for line in exclude if line.startswith("!")]
        self._git = Git(root.resolve())
        self._resolved_folder = functools.cache(Path.resolve)
        self._reason_for = functools.cache(self._decide)

    def left_out(self, path: Path) -> LeftOut | None:
        """Return why the path is left out of the zip, or None if it goes in.

        If an enclosing folder is left out, the result names the outermost such folder.
        """
        place = self.root
        for part in path.relative_to(self.root).parts:
            place /= part
            if why := self._why_left_out(place):
                return LeftOut(self._name(place), why)
        return None

    def walk(self, folder: Path | None = None) -> Iterator[Path]:
        """Yield each file that goes into the zip, from the root or from a folder below it."""
        return self._walk([folder or self.root])

    def _walk(self, open_folders: list[Path]) -> Iterator[Path]:
        for path in sorted(open_folders[-1].iterdir()):
            if self._why_left_out(path):
                continue
            if path.is_file():
                yield path
            elif not path.is_dir():
                raise VotinovaError(
                    f"Can't build the zip: {path} is not a file or folder. It may be a broken link."
                )
            elif self._holds_any(path, open_folders):
                raise VotinovaError(
                    f"The link {path} points to one of its own parent folders, so the zip would "
                    "never end. Remove the link, or leave it out with exclude=."
                )
            else:
                yield from self._walk([*open_folders, path])

    def _holds_any(self, folder: Path, others: list[Path]) -> bool:
        resolved = self._resolved_folder(folder)
        return any(self._resolved_folder(other).is_relative_to(resolved) for other in others)

    def _name(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def _why_left_out(self, path: Path) -> str | None:
        """Return why the path is left out of the zip, or None if it goes in."""
        # A `!` pattern can put back a file from an excluded folder, for example `!build/app.py`.
        # `walk` would never reach that file if it skipped `build`, so keep the file's parent
        # folders.
        for name in self._brought_back:
            if name.startswith(f"{self._name(path)}/"):
                return None
        return self._reason_for(path)

    def _decide(self, path: Path) -> str | None:
        if path == self.root:
            return None
        if why := self._why_left_out(path.parent):
            return why
        is_folder = path.is_dir()
        # A symbolic link is zipped as a copy of its target. So leave the link out if git ignores
        # either the link or the target.
        location = self._resolved_folder(path.parent) / path.name
        target = Path(os.path.realpath(location)) if location.is_symlink() else location
        pattern = self._last_pattern_for(self._name(path), is_folder)
        if pattern and pattern.include:
            return BY_EXCLUDE
        if pattern:  # a pattern that starts with `!` puts the path into the zip
            if is_folder:
                self._git.stop_ignoring(target)
            return None
        if target in self._unwanted or (is_folder and _belongs_to_a_tool(path)):
            return BY_EXCLUDE
        if any(map(self._git.ignores, {location, target})):
            return BY_GIT
        return self._reason_for(path.parent)

    def _last_pattern_for(self, name: str, is_folder: bool) -> GitIgnoreSpecPattern | None:
        """Return the last pattern that matches the name. As in git, the last pattern wins."""
        spelling = f"{name}/" if is_folder else name
        for pattern in reversed(self._patterns):
            if not pattern.regex:
                continue
            for match in pattern.regex.finditer(spelling):
                # Accept the match only if it is on the path itself, and not on a parent folder.
                # Otherwise `!docs/` would also bring back `docs/.env`. `pathspec` sets `lastgroup`
                # if the pattern matched a folder.
                matches_a_folder = bool(match.lastgroup)
                ends_with_own_slash = is_folder and match.end() == len(spelling)
                if matches_a_folder == ends_with_own_slash:
                    return pattern
        return None


def _belongs_to_a_tool(folder: Path) -> bool:
    return any((folder / name).is_file() for name in _MARKS_OF_A_TOOLS_FOLDER)


def _parse(lines: Iterable[str]) -> list[GitIgnoreSpecPattern]:
    patterns = []
    for line in lines:
        with suppress(ValueError):  # git also skips an invalid pattern
            patterns.append(GitIgnoreSpecPattern(line))
    return patterns
