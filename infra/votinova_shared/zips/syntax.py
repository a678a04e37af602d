"""What a Python file imports, calls and defines, read from its syntax tree without running it."""

import ast
import re
import warnings
from collections.abc import Iterator
from enum import IntEnum
from functools import cached_property, lru_cache
from pathlib import Path

from .lambda_python import Version

# Names that can change where Python finds modules, such as `sys.path`.
# setuptools is one of them, because importing setuptools makes `distutils` importable.
_IMPORT_SETTINGS = re.compile(
    r"(.*\.)?(sys\.(path|meta_path|path_hooks|modules|\*)|__path__|addsitedir)|setuptools(\..*)?"
)
# A module that uses any of these features can define names that don't appear in its source.
_DEFINES_NAMES_AT_RUN_TIME = {"exec", "globals", "sys.modules", "enum.global_enum"}
# Syntax nodes that are skipped for speed. They are very common, and never contain a name.
_LEAVES = ast.Constant | ast.expr_context
_IMPORTS = ast.Import | ast.ImportFrom
_FUNCTIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class When(IntEnum):
    """When a statement runs, ordered from most certain to least certain."""

    AT_START = 0
    IN_A_FUNCTION = 1
    MAYBE = 2  # under an `if`, a `try` or the like


def parse(file: Path, python: Version | None = None) -> "Source":
    """Parse a file. Raise SyntaxError or ValueError if the running Python can't parse it."""
    return _parsed(file.read_bytes(), file.name == "__init__.py", python)


class Source:
    """One Python file."""

    def __init__(self, code: bytes, is_package: bool, python: Version | None) -> None:
        self._is_package = is_package
        with warnings.catch_warnings(action="ignore"):
            self._tree = ast.parse(code, feature_version=python)
        self._nodes = _nodes_with_their_time(self._tree)

    @cached_property
    def imports(self) -> list[tuple[ast.Import | ast.ImportFrom, When]]:
        return [(node, when) for node, when in self._nodes if isinstance(node, _IMPORTS)]

    @cached_property
    def calls(self) -> list[tuple[str, When]]:
        """The full name of each function that the file calls, such as `sys.path.append`."""
        return [
            (self._full_name(node.func), when)
            for node, when in self._nodes
            if isinstance(node, ast.Call)
        ]

    @cached_property
    def mentions(self) -> set[str]:
        """The full name of everything that the code imports or uses. Comments don't count."""
        names = (node for node, _ in self._nodes if isinstance(node, ast.Name | ast.Attribute))
        imported = (full_name for _, full_name in self._bindings())
        return {*map(self._full_name, names), *imported}

    @cached_property
    def changes_the_import_path(self) -> bool:
        """Whether Python may find modules in more places once this file has run."""
        return any(map(_IMPORT_SETTINGS.fullmatch, self.mentions))

    def may_define(self, name: str) -> bool:
        """Whether the module may have this attribute. False means that it certainly doesn't."""
        defined = set(self._global_names(self._tree))
        for node, _ in self._nodes:
            if isinstance(node, ast.Global):
                defined.update(node.names)
        if defined & {name, "*", "__getattr__"} or self.mentions & _DEFINES_NAMES_AT_RUN_TIME:
            return True
        # At module level, `locals()` and `vars()` can define names just as `globals()` can.
        return any(
            call in (("locals", When.AT_START), ("vars", When.AT_START)) for call in self.calls
        )

    def _global_names(self, node: ast.AST) -> Iterator[str]:
        for child in ast.iter_child_nodes(node):
            if isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
                yield child.name
            elif isinstance(child, ast.Name) and isinstance(child.ctx, ast.Store):
                yield child.id
            elif isinstance(child, ast.alias):
                yield child.asname or child.name.partition(".")[0]
            elif not self._imports_own_submodules(child):
                yield from self._global_names(child)

    def _imports_own_submodules(self, node: ast.AST) -> bool:
        """Whether the node is a statement like `from . import db` in an `__init__.py`."""
        if not (self._is_package and isinstance(node, ast.ImportFrom)):
            return False
        is_renamed = any(alias.asname for alias in node.names)
        return node.level == 1 and not node.module and not is_renamed

    def _bindings(self) -> Iterator[tuple[str, str]]:
        """Yield the names that absolute imports bind: ("np", "numpy") for `import numpy as np`."""
        for node, _ in self.imports:
            for alias in node.names:
                if isinstance(node, ast.Import):
                    yield alias.asname or alias.name, alias.name
                elif not node.level:
                    yield alias.asname or alias.name, f"{node.module}.{alias.name}"

    @cached_property
    def _imported_names(self) -> dict[str, str]:
        return dict(self._bindings())

    def _full_name(self, node: ast.AST) -> str:
        if isinstance(node, ast.Name):
            return self._imported_names.get(node.id, node.id)
        if isinstance(node, ast.Attribute):
            return f"{self._full_name(node.value)}.{node.attr}"
        return ""


_parsed = lru_cache(maxsize=1000)(Source)  # cached, because Lambda functions often share files


def _nodes_with_their_time(tree: ast.Module) -> list[tuple[ast.AST, When]]:
    """Return each node and when it runs, in source order.

    This avoids recursion, because generated code can nest very deeply.
    """
    nodes = []
    stack: list[tuple[ast.AST, When]] = [(tree, When.AT_START)]
    while stack:
        node, when = stack.pop()
        nodes.append((node, when))
        children = [child for child in ast.iter_child_nodes(node) if not isinstance(child, _LEAVES)]
        if children:
            time_inside = max(when, _time_inside(node))
            stack += [(child, time_inside) for child in reversed(children)]
    return nodes


def _time_inside(node: ast.AST) -> When:
    if isinstance(node, _FUNCTIONS):
        return When.IN_A_FUNCTION
    if isinstance(node, ast.Module | ast.ClassDef):
        return When.AT_START
    is_conditional = hasattr(node, "body") or isinstance(node, ast.BoolOp)
    return When.MAYBE if is_conditional else When.AT_START
