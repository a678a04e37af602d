"""Loads the user's handler, with the import and the variables that Lambda would give it."""

import builtins
import functools
import importlib
import json
import os
import re
import sys
from collections.abc import Callable, Mapping
from importlib.machinery import PathFinder
from importlib.metadata import packages_distributions
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from votinova_manifest.location import REQUIREMENTS, Location, NoSuchHandler
from votinova_receiver.testing import make_context

DEAD_END = "127.0.0.1:9"
# Each could make the handler someone other than `dev` or `tail` means it to be.
_IDENTITY = (
    "AWS_(ACCESS_KEY|(SESSION|SECURITY)_TOKEN|CREDENTIAL_EXPIRATION|(DEFAULT_)?PROFILE"
    "|BEARER_TOKEN_.*|CONTAINER_(CREDENTIALS|AUTHORIZATION)_.*)"
)
_LOCALE = "LC_(ALL|COLLATE|CTYPE|MESSAGES|MONETARY|NUMERIC|TIME)|PYTHONIOENCODING"
_PATHS = ("PYTHONPATH", "AWS_CA_BUNDLE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE")
# What Lambda's runtime and the layer bring.
_ON_LAMBDA = {"boto3", "botocore", "dateutil", "jmespath", "s3transfer", "six", "urllib3"}
_ON_LAMBDA |= {"aws_lambda_powertools", "typing_extensions", "votinova_receiver"}
_distributions = functools.cache(packages_distributions)


def load(location: Location) -> Callable[[Any, Any], object]:
    """Only for the handler's own process."""
    sys.path.insert(0, str(location.root))
    file = location.file
    module = _import_file(location, file) if file else importlib.import_module(location.where)
    function: Callable[[Any, Any], object] | None = getattr(module, location.function, None)
    if not callable(function):
        raise NoSuchHandler(f"{location.where} has no function {location.function}.")
    return function


def _import_file(location: Location, file: Path) -> ModuleType:
    # Any of these could be the root as well.
    sys.path += map(str, (file.parent, location.package_top(file), location.start))
    name = location.module
    if name not in sys.modules:
        return importlib.import_module(name)
    # Such as queue.py, which must not replace the module that this process already uses.
    spec: Any = spec_from_file_location(name, file)
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


def name_missing_packages(location: Location) -> None:
    """Warn when the user's own code imports what this machine has, and the zip wouldn't.

    An audit hook would miss a module that this process or a library has loaded already.
    """
    seen, root = {*sys.stdlib_module_names, *_ON_LAMBDA}, location.root

    def checked(real_import: Callable[..., ModuleType]) -> Any:
        def import_and_check(*arguments: Any, **named: Any) -> ModuleType:
            module = real_import(*arguments, **named)
            top, importer = module.__name__.partition(".")[0], sys._getframe(1).f_code.co_filename
            is_users = importer.startswith(f"{root}{os.sep}") and "site-packages" not in importer
            if is_users and top not in seen:
                seen.add(top)
                if not (
                    PathFinder.find_spec(top, [str(root)]) or _is_listed(top, root / REQUIREMENTS)
                ):
                    where = f"neither at the top of the zip, {root}, nor in its {REQUIREMENTS}"
                    print(f"Warning: {top} is {where}, so Lambda may lack it.", file=sys.stderr)
            return module

        return import_and_check

    builtins.__import__ = checked(builtins.__import__)
    importlib.import_module = checked(importlib.import_module)


def _is_listed(module: str, requirements: Path) -> bool:
    raw = requirements.read_bytes() if requirements.is_file() else b""
    text = raw.decode(json.detect_encoding(raw), "replace")  # PowerShell saves it as UTF-16
    names = (re.sub(r"[-_.]+", "[-_.]+", name) for name in _distributions().get(module, ()))
    included = re.findall(r"(?m)^(?:-r|--requirement)[ =]*(\S+)", text)
    return any(re.search(rf"(?mi)^\s*{name}(?![\w.-])", text) for name in names) or any(
        _is_listed(module, requirements.parent / file) for file in included
    )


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
        # macOS has no C.UTF-8 locale.
        "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
        "PWD": str(location.root),
        "PYTHONUTF8": "1",
        "TZ": "UTC",
    }
