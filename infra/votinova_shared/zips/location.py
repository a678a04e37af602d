"""Finds a handler's code, and chooses the folder that becomes the root of its zip.

Deploys and local runs both use this module, so they choose the same root.
"""

import os
import re
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple, Self

from votinova_receiver.errors import VotinovaError

TIMEOUT = 30  # a consumer function's default timeout, in seconds
REQUIREMENTS = "requirements.txt"


class NoSuchHandler(VotinovaError):
    """The handler that the user has named can't be found."""


class Location(NamedTuple):
    """Where a handler is, as parsed from `file.py:function` or `module:function`."""

    where: str  # a module's name, or a file's path
    function: str
    start: Path  # the working directory when the location was parsed
    given_root: Path | None = None

    @classmethod
    def parse(cls, spec: str, root: str | os.PathLike[str] | None = None) -> Self:
        where, _, function = spec.rpartition(":")
        if not where or not function.isidentifier():
            raise NoSuchHandler(
                f"The handler {spec!r} must name a file and a function, as in "
                "src/consumer.py:handler. The `dev` and `tail` commands also take module:function."
            )
        given_root = None if root is None else absolute(root)
        location = cls(where, function, Path.cwd(), given_root)
        if location.file and not location.file.is_file():
            raise NoSuchHandler(f"Can't load {spec}: there is no file {location.file}.")
        if given_root and not (given_root.is_dir() and location.folder.is_relative_to(given_root)):
            raise NoSuchHandler(f"The root {given_root} must be a folder that holds {where}.")
        folder = given_root or location.start
        if not (location.file or _can_be_imported(where, folder)):
            raise NoSuchHandler(f"Can't load {spec} from {folder}: No module named {where!r}.")
        return location

    def __str__(self) -> str:
        return f"{self.where}:{self.function}"

    @property
    def file(self) -> Path | None:
        return absolute(self.where, self.start) if self.where.endswith(".py") else None

    @property
    def folder(self) -> Path:
        base = self.given_root or self.start
        path = self.file or base.joinpath(*self.where.split("."))
        if path.is_dir():
            return path
        return path.parent if path.parent.is_dir() else base

    def folders_up_to_the_project(self) -> list[Path]:
        """Return the handler's folder and its parents, innermost first.

        The list ends with the first folder that is, or contains, the working directory.
        """
        folders = []
        for folder in (self.folder, *self.folder.parents):
            folders.append(folder)
            if self.start.is_relative_to(folder):
                break
        return folders

    @property
    def root(self) -> Path:
        """The folder that becomes the root of the zip, which is Lambda's working directory."""
        if self.given_root:
            return self.given_root
        if not self.file:  # a module is in the working directory, or else on the PYTHONPATH
            top_module = self.where.partition(".")[0]
            python_path = os.getenv("PYTHONPATH", "").split(os.pathsep)
            folders = (self.start / entry for entry in ("", *python_path))
            return next((folder for folder in folders if _holds(folder, top_module)), self.start)
        # If `app/handler.py` imports from `app`, the root is the folder above `app`. Otherwise the
        # root is `app` itself.
        above = self.package_top(self.file)
        source = self.file.read_text(errors="replace")
        package = re.escape(self.file.relative_to(above).parts[0])
        imports_own_package = re.search(rf"(?m)^\s*(from|import)\s+{package}\b", source)
        return above if imports_own_package or _dots(self.file) else self.file.parent

    @property
    def module(self) -> str:
        if not self.file:
            return self.where
        return ".".join(self.file.relative_to(self.root).with_suffix("").parts)

    def package_top(self, file: Path) -> Path:
        """Return the folder above the file's top-level package: `src` for `src/app/db/x.py`."""
        # A package may have no __init__.py, so use the file's relative imports as a clue too. If
        # `src/app/db/x.py` has `from .. import y`, `app` is a package, so start at `src`.
        top = file.parents[_dots(file)]
        while (top / "__init__.py").is_file():
            top = top.parent
        return top


def absolute(path: str | os.PathLike[str], start: Path | None = None) -> Path:
    """Return the path as an absolute path, without resolving symbolic links.

    A link may point to a different place on each machine. Resolving it could therefore give the zip
    a different root on each machine.
    """
    return Path(os.path.normpath((start or Path.cwd()) / Path(path).expanduser()))


def _can_be_imported(module: str, folder: Path) -> bool:
    """Whether the top-level module (`a` in `a.b`) is in the folder or on Python's path."""
    top_module = module.partition(".")[0]
    if not top_module or "/" in top_module:
        return False
    return _holds(folder, top_module) or bool(find_spec(top_module))


def _holds(folder: Path, module: str) -> bool:
    return (folder / module).is_dir() or (folder / f"{module}.py").is_file()


def _dots(file: Path) -> int:
    """Return the depth of the file's deepest relative import: 2 for `from .. import x`."""
    dots = re.findall(rb"(?m)^\s*from\s+(\.+)[\w.]*\s+import\b", file.read_bytes())
    return max(map(len, dots), default=0)
