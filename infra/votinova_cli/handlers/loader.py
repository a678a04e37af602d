"""Finds the user's handler, and gives it the folder, import and variables that Lambda would."""

import importlib
import os
import re
import sys
from collections.abc import Callable, Mapping
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple, Self

from votinova_receiver.errors import VotinovaError
from votinova_receiver.testing import make_context

DEAD_END = "127.0.0.1:9"
# Each could make the handler someone other than `dev` or `tail` means it to be.
_IDENTITY = (
    "AWS_(ACCESS_KEY|(SESSION|SECURITY)_TOKEN|CREDENTIAL_EXPIRATION|(DEFAULT_)?PROFILE"
    "|BEARER_TOKEN_.*|CONTAINER_(CREDENTIALS|AUTHORIZATION)_.*)"
)
_LOCALE = "LC_(ALL|COLLATE|CTYPE|MESSAGES|MONETARY|NUMERIC|TIME)|PYTHONIOENCODING"
_PATHS = ("PYTHONPATH", "AWS_CA_BUNDLE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE")


class NoSuchHandler(VotinovaError):
    """`--handler` names something that isn't there."""


class Location(NamedTuple):
    where: str  # a module, or a file
    function: str
    start: Path  # the folder in which the command began

    @classmethod
    def parse(cls, spec: str) -> Self:
        where, _, function = spec.rpartition(":")
        if not where or not function.isidentifier():
            raise NoSuchHandler(
                f"--handler {spec!r} must be module:function or path/to/file.py:function, such as "
                "consumer.py:handler."
            )
        found, top = cls(where, function, Path.cwd()), where.partition(".")[0]
        if found.file and not found.file.is_file():
            raise NoSuchHandler(f"Can't load {spec}: there is no file {found.file}.")
        is_name = top and "/" not in top
        if not (found.file or (is_name and (_holds(found.start, top) or find_spec(top)))):
            raise NoSuchHandler(f"Can't load {spec} from {found.start}: No module named {where!r}.")
        return found

    def __str__(self) -> str:
        return f"{self.where}:{self.function}"

    @property
    def file(self) -> Path | None:
        # Links stay unresolved, since a checkout can point one elsewhere.
        path = self.start / Path(self.where).expanduser()
        return Path(os.path.normpath(path)) if self.where.endswith(".py") else None

    @property
    def folder(self) -> Path:
        path = self.file or self.start.joinpath(*self.where.split("."))
        return path if path.is_dir() else path.parent if path.parent.is_dir() else self.start

    @property
    def root(self) -> Path:
        """What would be the top of its zip, where Lambda starts the process."""
        if not self.file:  # it is in this folder, or else on the PYTHONPATH
            top, paths = self.where.partition(".")[0], os.getenv("PYTHONPATH", "").split(os.pathsep)
            folders = (self.start / each for each in ("", *paths))
            return next((each for each in folders if _holds(each, top)), self.start)
        # A zip can also hold a package's files without their folder, so only an import can tell.
        above, source = self._top(self.file), self.file.read_text(errors="replace")
        package = re.escape(self.file.relative_to(above).parts[0])
        imports_it = re.search(rf"(?m)^\s*(from|import)\s+{package}\b", source)
        return above if imports_it or _dots(self.file) else self.file.parent

    @property
    def module(self) -> str:
        path = self.file and self.file.relative_to(self.root).with_suffix("")
        return ".".join(path.parts) if path else self.where

    def load(self) -> Callable[[Any, Any], object]:
        """Only for the handler's own process."""
        sys.path.insert(0, str(self.root))
        module = self._import_file(self.file) if self.file else importlib.import_module(self.where)
        function: Callable[[Any, Any], object] | None = getattr(module, self.function, None)
        if not callable(function):
            raise NoSuchHandler(f"{self.where} has no function {self.function}.")
        return function

    def _top(self, file: Path) -> Path:
        # With a relative import, the zip's root is above the packages, which need no __init__.py.
        top = file.parents[_dots(file)]
        while (top / "__init__.py").is_file():
            top = top.parent
        return top

    def _import_file(self, file: Path) -> ModuleType:
        # Any of these could be the root as well.
        sys.path += map(str, (file.parent, self._top(file), self.start))
        name = self.module
        if name not in sys.modules:
            return importlib.import_module(name)
        # Such as queue.py, which must not replace the module that this process already uses.
        spec: Any = spec_from_file_location(name, file)
        spec.loader.exec_module(module := module_from_spec(spec))
        return module


def _holds(folder: Path, module: str) -> bool:
    return (folder / module).is_dir() or (folder / f"{module}.py").is_file()


def _dots(file: Path) -> int:
    """How many folders up the file's relative imports reach."""
    dots = re.findall(rb"(?m)^\s*from\s+(\.+)[\w.]*\s+import\b", file.read_bytes())
    return max(map(len, dots), default=0)


def environment(location: Location, shell: Mapping[str, str]) -> dict[str, str]:
    """The shell's variables but for its AWS identity, and on top those that Lambda sets."""
    unwanted = re.compile(f"{_IDENTITY}|{_LOCALE}")
    own = {name: value for name, value in shell.items() if not unwanted.fullmatch(name)}
    for name in own.keys() & _PATHS:  # the process starts in another folder
        paths = (location.start / Path(it).expanduser() for it in own[name].split(os.pathsep))
        own[name] = own[name] and os.pathsep.join(map(str, paths))
    context = make_context()
    return own | {
        "_HANDLER": f"{location.module}.{location.function}",
        "AWS_EXECUTION_ENV": "AWS_Lambda_python{}.{}".format(*sys.version_info),
        "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": context.memory_limit_in_mb,
        "AWS_LAMBDA_FUNCTION_NAME": context.function_name,
        "AWS_LAMBDA_FUNCTION_VERSION": context.function_version,
        "AWS_LAMBDA_INITIALIZATION_TYPE": "on-demand",
        "AWS_LAMBDA_LOG_GROUP_NAME": context.log_group_name,
        "AWS_LAMBDA_LOG_STREAM_NAME": context.log_stream_name,
        "AWS_LAMBDA_RUNTIME_API": DEAD_END,
        "AWS_XRAY_CONTEXT_MISSING": "LOG_ERROR",
        "AWS_XRAY_DAEMON_ADDRESS": DEAD_END,
        "LAMBDA_RUNTIME_DIR": sys.prefix,
        "LAMBDA_TASK_ROOT": str(location.root),
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",  # the one that it has
        "PWD": str(location.root),
        "PYTHONUTF8": "1",
        "TZ": "UTC",
    }
