"""What a consumer's zip holds, and which of its files Python would load for a module."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from . import lambda_python
from .ignoring import Files, LeftOut


class Packages(NamedTuple):
    """The packages that were installed into `folder` from the file `requirements`."""

    folder: Path
    requirements: Path
    # The files that were installed from a local folder, such as `./libs/shared`. Each file maps to
    # the reason for leaving it out of the zip, or to None if it goes in.
    local_files: Mapping[Path, LeftOut | None]


@dataclass(frozen=True)
class Zip:
    files: Files
    python: lambda_python.Version
    packages: Packages | None = None

    def contents(self) -> dict[str, Path]:
        """Map each path in the zip to the file on disk that it is copied from.

        If a project file and an installed file have the same path in the zip, the project's wins.
        """
        contents = {}
        if packages := self.packages:
            for path in packages.folder.rglob("*"):
                if path.is_file() and not packages.local_files.get(path):
                    contents[path.relative_to(packages.folder).as_posix()] = path
        for path in self.files.walk():
            contents[path.relative_to(self.files.root).as_posix()] = path
        return contents

    def find(self, module: str) -> Path | None:
        """Return the file or folder that Python would load for a module, or None.

        This also finds excluded files. Call `left_out` to check whether the result is in the zip.
        """
        return self._find_below(self._roots, module)

    def names_at_the_root(self) -> set[str]:
        """Return the names of the files and folders at the zip's root, without extensions."""
        return {path.name.partition(".")[0] for root in self._roots for path in root.iterdir()}

    @property
    def _roots(self) -> list[Path]:
        return [self.files.root, self.packages.folder] if self.packages else [self.files.root]

    def find_in_project(self, module: str) -> Path | None:
        """Return the project's own file for the module, if that file goes into the zip."""
        path = self._find_below([self.files.root], module)
        return path if self._is_file_in_zip(path) else None

    def _find_below(self, roots: list[Path], module: str) -> Path | None:
        places = [root.joinpath(*module.split(".")) for root in roots]
        # Python tries a package first, then a compiled extension, and then a source file.
        files = [place / "__init__.py" for place in places]
        files += (file for place in places for file in place.parent.glob(f"{place.name}.*so"))
        files += (Path(f"{place}.py") for place in places)
        for existing in (filter(Path.is_file, files), filter(Path.is_dir, places)):
            # Take the first path that goes into the zip. If none does, take the first path.
            best = min(existing, key=lambda path: bool(self.left_out(path)), default=None)
            if best:
                return best
        return None

    def has_module(self, name: str) -> bool:
        """Whether the zip has a file for the module. A package needs an `__init__.py`."""
        return self._is_file_in_zip(self.find(name))

    def _is_file_in_zip(self, path: Path | None) -> bool:
        return path is not None and path.is_file() and not self.left_out(path)

    def has_folder(self, module: str) -> bool:
        """Whether the zip has a folder for the module. An empty project folder doesn't count."""
        parts = module.split(".")
        if self.packages and self.packages.folder.joinpath(*parts).is_dir():
            return True
        return any(self.files.walk(self.files.root.joinpath(*parts)))

    def is_installed(self, path: Path) -> bool:
        return self.packages is not None and path.is_relative_to(self.packages.folder)

    def left_out(self, path: Path) -> LeftOut | None:
        if self.packages and self.is_installed(path):
            return self.packages.local_files.get(path)
        return self.files.left_out(path)

    def is_users_code(self, path: Path) -> bool:
        """Whether the file is in the user's project, or was installed from a local folder."""
        if self.packages and self.is_installed(path):
            return path in self.packages.local_files
        return True
