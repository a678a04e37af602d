"""Imports the user's handler as Lambda would, and again after an edit."""

import importlib
import importlib.util
import linecache
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from ..errors import UserError


class Loader:
    def __init__(self, spec: str) -> None:
        self.spec = spec
        self._where, _, self._function = spec.rpartition(":")
        if not self._where or not self._function.isidentifier():
            raise UserError(
                f"--handler {spec!r} must be module:function or path/to/file.py:function, such as "
                "consumer.py:handler."
            )
        # Bytecode goes by whole seconds, so it could hide a quick edit.
        sys.dont_write_bytecode = True
        self._not_the_users = set(sys.modules)
        self._file = (
            Path(self._where).expanduser().resolve() if self._where.endswith(".py") else None
        )
        sys.path.insert(0, str(self._file.parent if self._file else Path.cwd()))
        self.folder = self._find_folder()

    def load(self) -> Callable[[Any, Any], object]:
        """Raise what the user's code raises, or `UserError` if it has no such function."""
        self._forget_the_users_modules()
        module = (
            self._import_file(self._file) if self._file else importlib.import_module(self._where)
        )
        function: Callable[[Any, Any], object] | None = getattr(module, self._function, None)
        if not callable(function):
            raise UserError(f"{self._where} has no function {self._function}.")
        return function

    def _find_folder(self) -> Path:
        if self._file:
            if not self._file.is_file():
                raise UserError(f"Can't load {self.spec}: there is no file {self._file}.")
            return self._file.parent
        here = Path.cwd().joinpath(*self._where.split("."))
        if here.is_dir() or here.with_name(f"{here.name}.py").is_file():
            return (here if here.is_dir() else here.parent).resolve()
        top = self._where.partition(".")[0]
        if top and "/" not in top and (top in sys.modules or importlib.util.find_spec(top)):
            return Path.cwd()  # it is installed somewhere
        raise UserError(
            f"Can't load {self.spec} from {Path.cwd()}: No module named {self._where!r}."
        )

    def _import_file(self, file: Path) -> ModuleType:
        spec = importlib.util.spec_from_file_location(file.stem, file)
        assert spec
        assert spec.loader
        module = importlib.util.module_from_spec(spec)
        sys.modules.setdefault(file.stem, module)  # a file called queue.py must not replace ours
        spec.loader.exec_module(module)
        return module

    def _forget_the_users_modules(self) -> None:
        stale = [
            name for name in sys.modules.keys() - self._not_the_users if self._is_the_users(name)
        ]
        for name in stale:
            del sys.modules[name]
        importlib.invalidate_caches()
        linecache.checkcache()

    def _is_the_users(self, name: str) -> bool:
        spec = getattr(sys.modules[name], "__spec__", None)
        if spec is None or name.startswith("votinova_"):
            return False
        places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
        paths = [Path(each).resolve() for each in places]
        return any(
            it.is_relative_to(self.folder) and "site-packages" not in it.parts for it in paths
        )
