"""Where a handler's code is. `ConsumerFunction` and `dev --handler` must find the same top."""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Self

from votinova_receiver.errors import VotinovaError

TIMEOUT = 30  # a consumer's default, in seconds
REQUIREMENTS = "requirements.txt"


class NoSuchHandler(VotinovaError):
    """A handler is named that isn't there."""


class Location(NamedTuple):
    where: str  # a module, or a file
    function: str
    start: Path  # the folder in which the command began
    given_root: Path | None = None

    @classmethod
    def parse(cls, spec: str, root: str | os.PathLike[str] | None = None) -> Self:
        where, _, function = spec.rpartition(":")
        if not where or not function.isidentifier():
            raise NoSuchHandler(
                f"The handler {spec!r} must name a file and a function, as in "
                "src/consumer.py:handler. `dev` and `tail` also take module:function."
            )
        given_root, top = None if root is None else absolute(root), where.partition(".")[0]
        found = cls(where, function, Path.cwd(), given_root)
        if found.file and not found.file.is_file():
            raise NoSuchHandler(f"Can't load {spec}: there is no file {found.file}.")
        if given_root and not (given_root.is_dir() and found.folder.is_relative_to(given_root)):
            raise NoSuchHandler(f"The root {given_root} must be a folder that holds {where}.")
        is_name, folder = top and "/" not in top, given_root or found.start
        if not (found.file or (is_name and (_holds(folder, top) or find_spec(top)))):
            raise NoSuchHandler(f"Can't load {spec} from {folder}: No module named {where!r}.")
        return found

    def __str__(self) -> str:
        return f"{self.where}:{self.function}"

    @property
    def file(self) -> Path | None:
        return absolute(self.where, self.start) if self.where.endswith(".py") else None

    @property
    def folder(self) -> Path:
        base = self.given_root or self.start
        path = self.file or base.joinpath(*self.where.split("."))
        return path if path.is_dir() else path.parent if path.parent.is_dir() else base

    def folders_up_to_the_project(self) -> list[Path]:
        """From the handler's own folder, to the first one that holds `start` too."""
        folders = [self.folder, *self.folder.parents]
        return folders[: 1 + sum(not self.start.is_relative_to(folder) for folder in folders)]

    @property
    def root(self) -> Path:
        """What would be the top of its zip, where Lambda starts the process."""
        if self.given_root:
            return self.given_root
        if not self.file:  # it is in this folder, or else on the PYTHONPATH
            top, paths = self.where.partition(".")[0], os.getenv("PYTHONPATH", "").split(os.pathsep)
            folders = (self.start / each for each in ("", *paths))
            return next((each for each in folders if _holds(each, top)), self.start)
        # A zip can also hold a package's files without their folder, so only an import can tell.
        above, source = self.package_top(self.file), self.file.read_text(errors="replace")
        package = re.escape(self.file.relative_to(above).parts[0])
        imports_it = re.search(rf"(?m)^\s*(from|import)\s+{package}\b", source)
        return above if imports_it or _dots(self.file) else self.file.parent

    @property
    def module(self) -> str:
        path = self.file and self.file.relative_to(self.root).with_suffix("")
        return ".".join(path.parts) if path else self.where

    def package_top(self, file: Path) -> Path:
        # With a relative import, the zip's root is above the packages, which need no __init__.py.
        top = file.parents[_dots(file)]
        while (top / "__init__.py").is_file():
            top = top.parent
        return top


def absolute(path: str | os.PathLike[str], start: Path | None = None) -> Path:
    """Links stay unresolved, since a checkout can point one elsewhere."""
    return Path(os.path.normpath((start or Path.cwd()) / Path(path).expanduser()))


def _holds(folder: Path, module: str) -> bool:
    return (folder / module).is_dir() or (folder / f"{module}.py").is_file()


def _dots(file: Path) -> int:
    """How many folders up the file's relative imports reach."""
    dots = re.findall(rb"(?m)^\s*from\s+(\.+)[\w.]*\s+import\b", file.read_bytes())
    return max(map(len, dots), default=0)
