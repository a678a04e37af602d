"""Which files of a folder stay out of a zip. It reads `.gitignore` files, and never runs git."""

import functools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

from votinova_receiver.errors import VotinovaError

BY_GIT, BY_EXCLUDE = "git ignores it", "it is excluded"
_ALWAYS = (".*", "*.pyc", "__pycache__", "cdk.out", "node_modules")
# Other functions' lists of packages, which can hold an index's token.
_LISTS = ("requirements.txt", "/requirements[-_.]*.txt", "/requirements/*.txt", "uv.lock")
# A folder with one of these files is a virtual environment, a cache, or the output of a synth.
_NOT_CODE_FOLDER = ("pyvenv.cfg", "conda-meta/history", "CACHEDIR.TAG", "cdk.out")


class LeftOut(NamedTuple):
    name: str  # of the file or a folder around it, as `exclude` would spell it
    why: str


class _Rules(NamedTuple):
    """The patterns of one file, and `folder` as that file would spell it, such as "src/"."""

    patterns: list[GitIgnoreSpecPattern]
    folder: Path
    prefix: str = ""

    def ignores(self, path: Path, with_its_folders: bool = False) -> bool | None:
        """None if no pattern is about the path. As in git, the last one that is decides."""
        slash = "/" if path.is_dir() else ""
        name = f"{self.prefix}{path.relative_to(self.folder).as_posix()}{slash}"
        for pattern in reversed(self.patterns):
            for found in pattern.regex.finditer(name) if pattern.regex else ():
                # The library also matches all below a folder, so `!docs/` would bring back a
                # `docs/prod.env` that `*.env` ignores. It puts that folder's slash in a group.
                has_own_slash = bool(slash) and found.end() == len(name)
                is_about_it = bool(found.lastgroup) == has_own_slash
                if is_about_it or (with_its_folders and pattern.include):
                    return pattern.include
        return None


class Files:
    """The files below `top` that go into a zip. `unwanted` names further paths that don't."""

    def __init__(self, top: Path, exclude: Sequence[str] = (), unwanted: Collection[Path] = ()):
        self.top, self._unwanted = top, {os.path.realpath(path) for path in unwanted}
        self._exclude = _Rules(_patterns([*_ALWAYS, *_LISTS, *exclude]), top)
        self._brought_back = [line.lstrip("!/") for line in exclude if line.startswith("!")]
        self._why_ignored = functools.cache(self._decide)
        self._rules_in = functools.cache(self._gather_rules)

    def _why_left_out(self, path: Path) -> str | None:
        """A folder stays in if `!` names something in it, though its other files stay out."""
        inside = f"{path.relative_to(self.top).as_posix()}/"
        is_opened = any(line.startswith(inside) for line in self._brought_back)
        return None if is_opened else self._why_ignored(path)

    def left_out(self, path: Path) -> LeftOut | None:
        inside = (it for it in (*reversed(path.parents), path) if it.is_relative_to(self.top))
        for place in inside:
            if why := self._why_left_out(place):
                return LeftOut(place.relative_to(self.top).as_posix(), why)
        return None

    def walk(self, *parents: Path) -> Iterator[Path]:
        for path in sorted((parents[-1] if parents else self.top).iterdir()):
            if self._why_left_out(path):
                continue
            if path.is_file():
                yield path
            elif not path.is_dir():
                raise VotinovaError(f"{path} is no file, or a link that leads to none.")
            elif any(it.resolve().is_relative_to(path.resolve()) for it in (self.top, *parents)):
                raise VotinovaError(f"The link {path} leads to a folder that holds it.")
            else:
                yield from self.walk(*parents, path)

    def _decide(self, path: Path) -> str | None:
        if path == self.top:
            return None
        if why := self._why_left_out(path.parent):
            return why
        if (is_excluded := self._exclude.ignores(path)) is not None:
            return BY_EXCLUDE if is_excluded else None
        is_marked = path.is_dir() and any((path / name).is_file() for name in _NOT_CODE_FOLDER)
        if is_marked or os.path.realpath(path) in self._unwanted:
            return BY_EXCLUDE
        verdicts = (rules.ignores(path) for rules in self._rules_in(path.parent))
        if next((verdict for verdict in verdicts if verdict is not None), False):
            return BY_GIT
        if path.is_symlink() and path.is_file():  # the zip would get what the link leads to
            target = path.resolve()
            if Files(target.parent)._why_left_out(target) == BY_GIT:
                return BY_GIT
        return self._why_ignored(path.parent)

    def _gather_rules(self, folder: Path) -> list[_Rules]:
        """The nearest file comes first."""
        if folder == self.top:
            return list(_rules_from_above(folder))
        own = _rules_from_above(folder) if folder.is_symlink() else [_Rules(_read(folder), folder)]
        return [*own, *self._rules_in(folder.parent)]


def _rules_from_above(folder: Path) -> Iterator[_Rules]:
    """The rules of a folder that the user has named, and of those above it in its repository."""
    real = folder.resolve()
    everything = [folder / "any name", *folder.glob("[!.]*")]
    for place in (real, *real.parents):
        if place == Path.home().resolve() and place not in (real, Path.cwd()):
            return
        prefix = "".join(f"{part}/" for part in real.relative_to(place).parts)
        rules = _Rules(_read(place), folder, prefix)
        if all(rules.ignores(path, with_its_folders=True) for path in everything):
            return  # such as a build folder, which was named on purpose
        yield rules
        if (place / ".git").exists():
            return


def _read(folder: Path) -> list[GitIgnoreSpecPattern]:
    file = folder / ".gitignore"
    return _patterns(file.read_text("utf-8-sig", "replace").splitlines() if file.is_file() else [])


def _patterns(lines: Iterable[str]) -> list[GitIgnoreSpecPattern]:
    patterns = []
    for line in lines:
        with suppress(ValueError):  # git, too, passes over a pattern that makes no sense
            patterns.append(GitIgnoreSpecPattern(line))
    return patterns
