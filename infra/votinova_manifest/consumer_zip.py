"""What a consumer's zip holds, and whether its handler can be imported there.

`ConsumerFunction` and `dev` both ask this module. It reads the user's code and never runs it.
"""

import ast
import os
import re
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import NamedTuple

from . import lambda_python
from .ignoring import BY_GIT, Files, LeftOut
from .location import REQUIREMENTS, Location

_CHANGES_THE_PATH = re.compile(
    rb"sys\.(path|meta_path|modules)|from sys import|__path__|addsitedir|import setuptools"
)
_USES_BOTO3 = {"boto3", "botocore", "votinova_receiver"}


class Packages(NamedTuple):
    """What was installed into `folder`. `own` has the files that came from the user's local
    folders, each with the reason if it is left out.
    """

    folder: Path
    requirements: Path
    own: Mapping[Path, LeftOut | None]


class Surroundings(NamedTuple):
    """What a function has besides its zip."""

    is_in_our_layer: Callable[[str], object]
    has_other_layers: bool = False  # which could hold any module
    has_pythonpath: bool = False
    called_module: str = ""  # if Lambda calls a wrapper in the handler's place


class Problem(NamedTuple):
    text: str
    is_certain: bool  # otherwise the function may well start


class When(IntEnum):
    """When an import runs."""

    AT_START = 0
    IN_A_FUNCTION = 1
    MAYBE = 2  # under an `if`, a `try` or the like


@dataclass(frozen=True)
class Zip:
    files: Files
    python: lambda_python.Version
    packages: Packages | None = None

    def contents(self) -> dict[str, Path]:
        """Each file's name in the zip, and where it is now. The user's wins over a package's."""
        found = {}
        if packages := self.packages:
            for path in packages.folder.rglob("*"):
                if path.is_file() and not packages.own.get(path):
                    found[path.relative_to(packages.folder).as_posix()] = path
        return found | {it.relative_to(self.files.top).as_posix(): it for it in self.files.walk()}

    def problems(self, handler: Location, around: Surroundings) -> list[Problem]:
        """Follow the handler's imports through the user's files, and say what would go wrong."""
        check = _Check(self, handler, around, changes_the_path=around.has_pythonpath)
        for module in filter(None, (handler.module, around.called_module)):
            check.follow(module, None, When.AT_START)
        return list(dict.fromkeys([*check.clashes(), *check.missing_modules(), *check.others]))

    def find(self, module: str) -> Path | None:
        """The file that Python would load, else one that is left out, else a folder of the name."""
        tops = [self.files.top, *([self.packages.folder] if self.packages else [])]
        places = [top.joinpath(*module.split(".")) for top in tops]
        files = [place / "__init__.py" for place in places]
        files += (file for place in places for file in place.parent.glob(f"{place.name}.*so"))
        files += (Path(f"{place}.py") for place in places)
        found = sorted(filter(Path.is_file, files), key=lambda it: bool(self.left_out(it)))
        found += sorted(filter(Path.is_dir, places), key=lambda it: bool(self.left_out(it)))
        return found[0] if found else None

    def has_module(self, name: str) -> bool:
        """A folder without `__init__.py` doesn't count, since any other module wins over it."""
        return bool((path := self.find(name)) and path.is_file() and not self.left_out(path))

    def left_out(self, path: Path) -> LeftOut | None:
        if self.packages and path.is_relative_to(self.packages.folder):
            return self.packages.own.get(path)
        return self.files.left_out(path)

    def name_of(self, path: Path) -> str | None:
        """The name in the zip of a file that the user wrote. None for a package's."""
        if self.packages and path.is_relative_to(self.packages.folder):
            is_own = path in self.packages.own
            return path.relative_to(self.packages.folder).as_posix() if is_own else None
        return path.relative_to(self.files.top).as_posix()


@dataclass
class _Check:
    zip: Zip
    location: Location
    around: Surroundings
    changes_the_path: bool
    uses_boto3: bool = False
    read: dict[Path, When] = field(default_factory=dict)
    missing: list[tuple[str, Path | None]] = field(default_factory=list)  # each with its importer
    others: list[Problem] = field(default_factory=list)

    def missing_modules(self) -> Iterator[Problem]:
        files = self.zip.files
        is_certain = not (self.changes_the_path or self.around.has_other_layers)
        for name, importer in self.missing:
            # With another path, the module may have come from a folder such as `vendor`.
            path = name.replace(".", "/")
            paths = (f"**/{path}.py", f"**/{path}/__init__.py") if self.changes_the_path else ()
            found = (files.left_out(file) for it in paths for file in files.top.glob(it))
            if ignored := next((it for it in found if it and it.why == BY_GIT), None):
                yield Problem(self._is_left_out(name, ignored, importer), True)
            else:
                text = f"{self._who(importer)} imports {name}, which isn't in the zip."
                yield Problem(f"{text} {self._how_to_add(name)}", is_certain)

    def clashes(self) -> Iterator[Problem]:
        """Names at the top that are taken already. Lambda looks in the zip before anywhere else."""
        zip, handler = self.zip, self.location.module.partition(".")[0]
        if handler in lambda_python.LOADED_FIRST.split():
            text = f"Lambda would load Python's own {handler} in place of {zip.find(handler)}."
            yield Problem(f"{text} Rename it.", True)
        for name in filter(zip.has_module, lambda_python.loaded_later(zip.python)):
            path = zip.find(name)
            assert path
            is_a_copy = path.name == "__init__.py" and name not in sys.stdlib_module_names
            if zip.name_of(path) and not is_a_copy:
                text = f"{_shown(path)} would hide the module {name}, which `once` or boto3 needs."
                yield Problem(f"{text} Rename it, or move it into a package.", self.uses_boto3)
        if zip.has_module("boto3") != zip.has_module("botocore"):
            text = (
                "The zip has only one of boto3 and botocore, which wouldn't match Lambda's other."
            )
            is_certain = self.uses_boto3 and not self.around.has_other_layers
            yield Problem(f"{text} Bring both, or leave it out with exclude=.", is_certain)

    def follow(self, module: str, importer: Path | None, when: When, member: str = "") -> None:
        """Check `import module`, or `from module import member`, one dotted name at a time."""
        zip, parts = self.zip, [*module.split("."), *filter(None, [member])]
        self.uses_boto3 |= parts[0] in _USES_BOTO3
        if parts[0] in lambda_python.LOADED_FIRST.split():
            return
        if extra := lambda_python.EXTRAS.get(".".join(parts[:3])):
            self.follow(extra, importer, when)
        is_outside = parts[0] in lambda_python.modules(zip.python) or self.around.is_in_our_layer(
            parts[0]
        )
        if is_outside and not zip.has_module(parts[0]):
            return
        parent: Path | None = None
        for depth in range(1, len(parts) + 1):
            name = ".".join(parts[:depth])
            if not (path := zip.find(name)):
                is_member = member and depth == len(parts)
                if when is When.AT_START and not (is_member and _may_define(parent, member)):
                    self.missing.append((name, importer))
                return
            if left_out := zip.left_out(path):
                # Git may ignore a generated module without a thought for Lambda. So that is
                # refused even where the function would start, and only fail at an event.
                text = self._is_left_out(name, left_out, importer)
                if left_out.why == BY_GIT:
                    self.others.append(Problem(text, when is not When.MAYBE))
                elif when is When.AT_START:
                    self.others.append(Problem(text, not self.around.has_other_layers))
                return
            if path.is_file():
                if not zip.name_of(path):
                    return  # an installed package has declared what it needs
                if path.suffix == ".py":
                    self._read(path, name, when)
                if path.name != "__init__.py":
                    return  # the other names are that module's attributes
            parent = path

    def _read(self, file: Path, module: str, when: When) -> None:
        if file in self.read and self.read[file] <= when:
            return
        self.read[file], source = when, file.read_bytes()
        self.changes_the_path |= bool(_CHANGES_THE_PATH.search(source))
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source, feature_version=self.zip.python)
        except (SyntaxError, ValueError) as error:
            # An older Python than the function's may just not know the syntax.
            is_certain = when is When.AT_START and sys.version_info >= self.zip.python
            text = "Python {}.{} can't read ".format(*min(sys.version_info[:2], self.zip.python))
            text += f"{self._who(file)}, so its imports weren't checked: {error}"
            self.others.append(Problem(text, is_certain))
            return
        package = module.split(".") if file.name == "__init__.py" else module.split(".")[:-1]
        for node, runs in _imports(tree, when):
            if isinstance(node, ast.Import):
                for alias in node.names:
                    self.follow(alias.name, file, runs)
            elif node.level <= len(package):
                start = package[: len(package) - node.level + 1] if node.level else []
                name = ".".join([*start, *filter(None, [node.module])])
                for alias in node.names:
                    self.follow(name, file, runs, alias.name.strip("*"))
            elif runs is When.AT_START:
                text = f"{self._who(file)} has a relative import that leaves the top of the zip."
                root = os.path.relpath(file.parents[node.level])
                self.others.append(Problem(f'{text} Pass root="{root}".', True))

    def _is_left_out(self, module: str, left_out: LeftOut, importer: Path | None) -> str:
        return (
            f"{self._who(importer)} imports {module}, but {left_out.name} is left out, since "
            f'{left_out.why}. To bring it back, pass exclude=["!{left_out.name}"].'
        )

    def _who(self, file: Path | None) -> str:
        is_installed = file and self.zip.packages and file in self.zip.packages.own
        return (
            "Lambda" if not file else str(self.zip.name_of(file) if is_installed else _shown(file))
        )

    def _how_to_add(self, module: str) -> str:
        location, name = self.location, module.partition(".")[0]
        if name in lambda_python.IN_THE_LAYER:
            return (
                "The layer of the consumer API has it: subscribe the function, or pass it to "
                "add_consumer_api of the subscription that feeds it."
            )
        if name in sys.stdlib_module_names:
            return "Python {}.{} doesn't have it.".format(*self.zip.python)
        folders = location.folders_up_to_the_project()
        for folder in (it for it in folders if it != location.root):
            place = folder.joinpath(*module.split("."))
            is_a_project = (place / "pyproject.toml").exists()
            if Path(f"{place}.py").is_file() or (place.is_dir() and not is_a_project):
                now = f"The zip begins at {_shown(location.root)}."
                return f'{now} Pass root="{_shown(folder)}", or --root to `dev`.'
        if name != module:
            return "No file of the project or of a package has that name."
        if packages := self.zip.packages:
            return f"If it is a package, add that to {_shown(packages.requirements)}."
        lists = (folder / file for folder in folders for file in ("pyproject.toml", REQUIREMENTS))
        if found := next(filter(Path.is_file, lists), None):
            return f'To install the packages of {found.name}, pass requirements="{_shown(found)}".'
        return f"If it is a package, list it in {_shown(location.root / REQUIREMENTS)}."


def _imports(node: ast.AST, when: When) -> Iterator[tuple[ast.Import | ast.ImportFrom, When]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.Import | ast.ImportFrom):
            yield child, when
        elif isinstance(child, ast.ClassDef):
            yield from _imports(child, when)
        elif isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef):
            yield from _imports(child, max(when, When.IN_A_FUNCTION))
        elif not isinstance(child, ast.expr):
            yield from _imports(child, When.MAYBE)


def _may_define(package: Path | None, name: str) -> bool:
    """False only for an `__init__.py` without the name, a call or a star, or for none at all."""
    code = package.read_bytes() if package and package.is_file() else b""
    return name.startswith("__") or name.encode() in code or b"(" in code or b"*" in code


def _shown(path: Path) -> str:
    return Path(os.path.relpath(path)).as_posix()
