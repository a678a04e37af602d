"""Follows a handler's imports through the user's files, to find what would fail on Lambda.

The `ConsumerFunction` construct runs this check. So does the `dev` command, which runs a handler
locally. The check only parses the user's code, and never executes it.
"""

import ast
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from . import lambda_python
from .consumer_zip import Zip
from .ignoring import BY_GIT, LeftOut
from .location import REQUIREMENTS, Location
from .syntax import Source, When, parse

_USES_BOTO3 = {"boto3", "botocore", "votinova_receiver"}


class Surroundings(NamedTuple):
    """What a Lambda function can import from, besides its zip."""

    is_in_our_layer: Callable[[str], object]
    has_other_layers: bool = False  # another layer could supply any module
    has_pythonpath: bool = False
    called_module: str = ""  # the module that Lambda calls, which may wrap the user's handler


class Problem(NamedTuple):
    text: str
    is_certain: bool  # if false, the function may start despite the problem


class _Import(NamedTuple):
    """One import, of the form `import module` or `from module import member`."""

    module: str
    member: str
    importer: Path | None  # None when Lambda itself imports the handler
    when: When

    @property
    def steps(self) -> list[str]:
        """The modules that Python looks for in turn, such as `a`, `a.b` and `a.b.member`."""
        parts = self.module.split(".")
        if self.member:
            parts.append(self.member)
        return [".".join(parts[: depth + 1]) for depth in range(len(parts))]


def find_problems(zip: Zip, handler: Location, around: Surroundings) -> list[Problem]:
    """Return the problems that could keep the handler from starting on Lambda."""
    check = _Check(zip, handler, around)
    for module in filter(None, (handler.module, around.called_module)):
        check.follow(_Import(module, "", None, When.AT_START))
    problems = [*check.name_clashes(), *check.missing_modules(), *check.other_problems]
    return list(dict.fromkeys(problems))


class _Check:
    def __init__(self, zip: Zip, handler: Location, around: Surroundings) -> None:
        self.other_problems: list[Problem] = []
        self._zip = zip
        self._handler = handler
        self._around = around
        self._path_is_changed = around.has_pythonpath
        self._uses_boto3 = False
        self._files_read: dict[Path, When] = {}
        self._missing: list[tuple[str, Path | None]] = []  # (module, the file that imports it)

    def follow(self, statement: _Import) -> None:
        top_level_name = statement.steps[0]
        self._uses_boto3 |= top_level_name in _USES_BOTO3
        if top_level_name in lambda_python.LOADED_FIRST.split():
            return
        for module in statement.steps:
            if extra := lambda_python.EXTRAS.get(module):
                self.follow(statement._replace(module=extra, member=""))
        if self._zip.has_module(top_level_name) or not self._is_supplied(top_level_name):
            self._follow_through_the_zip(statement)

    def _is_supplied(self, name: str) -> bool:
        """Whether the module comes with Lambda's runtime or with this project's Lambda layer."""
        in_the_runtime = name in lambda_python.modules(self._zip.python)
        return in_the_runtime or bool(self._around.is_in_our_layer(name))

    def _follow_through_the_zip(self, statement: _Import) -> None:
        package: Path | None = None
        for module in statement.steps:
            path = self._zip.find(module)
            if path and (left_out := self._zip.left_out(path)):
                self._note_left_out(module, left_out, statement)
                return
            if not path or self._is_empty_folder(path, module, statement):
                self._note_missing(module, package, statement)
                return
            if path.is_file():
                self._note_hidden_module(path, module, statement)
                if not self._zip.is_users_code(path):
                    return  # trust an installed package to have declared its dependencies
                if path.suffix == ".py":
                    self._read(path, module, statement.when)
                if path.name != "__init__.py":
                    return  # not a package, so any further names are attributes, not modules
            package = path

    def _is_empty_folder(self, path: Path, module: str, statement: _Import) -> bool:
        """Whether the import names a folder that has no files in the zip.

        An example is a deleted package of which only `__pycache__` remains.
        """
        is_last_step = module == statement.steps[-1]
        return is_last_step and path.is_dir() and not self._zip.has_folder(module)

    def _note_missing(self, module: str, package: Path | None, statement: _Import) -> None:
        is_member = bool(statement.member) and module == statement.steps[-1]
        if is_member and self._may_define(package, statement.member):
            return
        if statement.when is When.AT_START:
            self._missing.append((module, statement.importer))

    def _may_define(self, package: Path | None, name: str) -> bool:
        if name.startswith("__"):
            return True
        if not package or package.is_dir():
            return False
        try:
            return parse(package, self._zip.python).may_define(name)
        except (SyntaxError, ValueError):
            return True  # `_read` has already reported that this file can't be parsed

    def _note_left_out(self, module: str, left_out: LeftOut, statement: _Import) -> None:
        text = self._left_out_text(module, left_out, statement.importer)
        if left_out.why == BY_GIT:
            # A module that git ignores is often generated code that the handler needs. So stop the
            # synth even if only a function imports it. An import under `if` or `try` may be
            # optional, so it gets only a warning.
            self.other_problems.append(Problem(text, statement.when is not When.MAYBE))
        elif statement.when is When.AT_START:
            self.other_problems.append(Problem(text, not self._around.has_other_layers))

    def _note_hidden_module(self, path: Path, module: str, statement: _Import) -> None:
        """Report any project file that is hidden by an installed module of the same name."""
        if not (self._zip.packages and self._zip.is_installed(path)):
            return
        # Example: for `import a.b`, an installed `a.py` hides the project's `a/b.py`.
        # An installed folder `a/` is merged with the project's `a/`, so `b.py` is still found.
        is_folder = path.name == "__init__.py"
        names = [module] if is_folder else statement.steps[statement.steps.index(module) :]
        for hidden in filter(None, map(self._zip.find_in_project, names)):
            text = (
                f"{self._who(statement.importer)} imports {module}, but would get "
                f"{self._who(path)} from an installed package, in place of {_shown(hidden)}. "
                f"Rename your own module {module}, or move it into a package."
            )
            self.other_problems.append(Problem(text, statement.when is not When.MAYBE))

    def _read(self, file: Path, module: str, when: When) -> None:
        if file in self._files_read and self._files_read[file] <= when:
            return
        self._files_read[file] = when
        try:
            source = parse(file, self._zip.python)
        except (SyntaxError, ValueError) as error:
            self._note_unreadable(file, error, when)
            return
        self._path_is_changed |= source.changes_the_import_path
        for node, time_in_file in source.imports:
            for statement in self._imports_of(node, file, module, max(when, time_in_file)):
                self.follow(statement)
        self._check_tracer(source, file, when)

    def _check_tracer(self, source: Source, file: Path, when: When) -> None:
        """Report code that uses Powertools' Tracer when the X-Ray SDK is missing."""
        names = lambda_python.TRACER_NAMES
        sdk = lambda_python.X_RAY_SDK
        if not source.mentions & names or self._zip.has_module(sdk) or self._is_supplied(sdk):
            return
        is_called = any(
            name in names and max(when, time) < When.MAYBE for name, time in source.calls
        )
        text = (
            f"{self._who(file)} uses Powertools' Tracer, but {sdk} isn't in the "
            "zip. Add aws-lambda-powertools[tracer] to your requirements."
        )
        self.other_problems.append(Problem(text, is_called and not self._around.has_other_layers))

    def _note_unreadable(self, file: Path, error: Exception, when: When) -> None:
        # If the local Python is older than Lambda's, the problem isn't certain: the file may use
        # new syntax that Lambda accepts.
        is_certain = when is When.AT_START and sys.version_info >= self._zip.python
        major, minor = min(sys.version_info[:2], self._zip.python)
        text = (
            f"Python {major}.{minor} can't read {self._who(file)}, so its imports weren't "
            f"checked: {error}"
        )
        self.other_problems.append(Problem(text, is_certain))

    def _imports_of(
        self, node: ast.Import | ast.ImportFrom, file: Path, module: str, when: When
    ) -> list[_Import]:
        if isinstance(node, ast.Import):
            return [_Import(alias.name, "", file, when) for alias in node.names]
        package = module.split(".") if file.name == "__init__.py" else module.split(".")[:-1]
        if node.level > len(package):
            if when is When.AT_START:
                text = (
                    f"{self._who(file)} has a relative import that reaches above the zip's top "
                    f'folder. Pass root="{os.path.relpath(file.parents[node.level])}" to the '
                    "construct that builds the function."
                )
                self.other_problems.append(Problem(text, True))
            return []
        parts = package[: len(package) - node.level + 1] if node.level else []
        if node.module:
            parts.append(node.module)
        imported = ".".join(parts)
        return [_Import(imported, alias.name.strip("*"), file, when) for alias in node.names]

    def missing_modules(self) -> Iterator[Problem]:
        is_certain = not (self._path_is_changed or self._around.has_other_layers)
        for module, importer in self._missing:
            if self._path_is_changed and (ignored := self._ignored_in_any_folder(module)):
                yield Problem(self._left_out_text(module, ignored, importer), True)
            else:
                text = f"{self._who(importer)} imports {module}, which isn't in the zip."
                yield Problem(f"{text} {self._how_to_add(module)}", is_certain)

    def _ignored_in_any_folder(self, module: str) -> LeftOut | None:
        """Search the whole project for a git-ignored file with the module's name.

        Code that changes `sys.path` can import from any folder, such as `vendor`. So a missing
        module may be a file in such a folder that was left out of the zip because git ignores it.
        """
        files = self._zip.files
        path = module.replace(".", "/")
        for pattern in (f"**/{path}.py", f"**/{path}/__init__.py"):
            for left_out in map(files.left_out, files.root.glob(pattern)):
                if left_out and left_out.why == BY_GIT:
                    return left_out
        return None

    def name_clashes(self) -> Iterator[Problem]:
        """Yield a problem for each name clash between the zip's modules and Lambda's own."""
        zip = self._zip
        handler = self._handler.module.partition(".")[0]
        if handler in lambda_python.LOADED_FIRST.split():
            text = (
                f"Lambda would load Python's own {handler} module in place of {zip.find(handler)}."
            )
            yield Problem(f"{text} Rename your file.", True)
        taken_names = zip.names_at_the_root().intersection(lambda_python.loaded_later(zip.python))
        for name in filter(zip.has_module, sorted(taken_names)):
            path = zip.find(name)
            assert path
            is_vendored = path.name == "__init__.py" and name not in sys.stdlib_module_names
            if zip.is_users_code(path) and not is_vendored:
                text = (
                    f"{_shown(path)} would hide the module {name}, which boto3 or "
                    "votinova_receiver needs. Rename your file, or move it into a package."
                )
                yield Problem(text, self._uses_boto3)
        if zip.has_module("boto3") != zip.has_module("botocore"):
            text = (
                "The zip has only one of boto3 and botocore. Lambda would supply the other, in a "
                "version that may not match. Bundle both, or use exclude= to bundle neither."
            )
            yield Problem(text, self._uses_boto3 and not self._around.has_other_layers)

    def _left_out_text(self, module: str, left_out: LeftOut, importer: Path | None) -> str:
        return (
            f"{self._who(importer)} imports {module}, but {left_out.name} is left out, since "
            f'{left_out.why}. To bring it back, pass exclude=["!{left_out.name}"].'
        )

    def _who(self, file: Path | None) -> str:
        if not file:
            return "Lambda"
        if self._zip.packages and self._zip.is_installed(file):
            return file.relative_to(self._zip.packages.folder).as_posix()
        return _shown(file)

    def _how_to_add(self, module: str) -> str:
        name = module.partition(".")[0]
        if name in lambda_python.IN_THE_LAYER:
            return (
                "That module is in votinova-receiver's Lambda layer. To get the layer, subscribe "
                "the function to the receiver. If the function reads from a subscribed queue, "
                "pass the function to that subscription's add_consumer_api method."
            )
        if name in sys.stdlib_module_names:
            return "Python {}.{} doesn't have that module.".format(*self._zip.python)
        if root := self._other_root_with(module):
            return (
                f"The root of the zip is {_shown(self._handler.root)}, but the module is in "
                f'{_shown(root)}. Pass root="{_shown(root)}". With the `dev` command, use --root.'
            )
        if name != module:
            return "Neither your project nor an installed package has that module."
        return self._where_to_list_a_package()

    def _other_root_with(self, module: str) -> Path | None:
        for folder in self._handler.folders_up_to_the_project():
            place = folder.joinpath(*module.split("."))
            is_package = place.is_dir() and not (place / "pyproject.toml").exists()
            if folder != self._handler.root and (is_package or Path(f"{place}.py").is_file()):
                return folder
        return None

    def _where_to_list_a_package(self) -> str:
        if packages := self._zip.packages:
            return (
                "If the module comes from a package, find the package's name and add that to "
                f"{_shown(packages.requirements)}."
            )
        for folder in self._handler.folders_up_to_the_project():
            for file in filter(Path.is_file, (folder / "pyproject.toml", folder / REQUIREMENTS)):
                return (
                    f"To install the packages that {file.name} lists, pass "
                    f'requirements="{_shown(file)}" to the construct that builds the function.'
                )
        return f"If it is a package, list it in {_shown(self._handler.root / REQUIREMENTS)}."


def _shown(path: Path) -> str:
    return Path(os.path.relpath(path)).as_posix()
