"""Imports the user's handler as Lambda would, and builds Lambda's environment variables for it."""

import importlib
import os
import re
import sys
from collections.abc import Callable, Mapping
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from votinova_receiver.testing import make_context
from votinova_shared.zips.location import Location, NoSuchHandler

DEAD_END = "127.0.0.1:9"  # the discard port, on which nothing should be listening
# Hide these environment variables from the handler. They could override the AWS credentials that we
# supply.
_IDENTITY = (
    "AWS_(ACCESS_KEY|(SESSION|SECURITY)_TOKEN|CREDENTIAL_EXPIRATION|(DEFAULT_)?PROFILE"
    "|BEARER_TOKEN_.*|CONTAINER_(CREDENTIALS|AUTHORIZATION)_.*)"
)
_LOCALE = "LC_(ALL|COLLATE|CTYPE|MESSAGES|MONETARY|NUMERIC|TIME)|PYTHONIOENCODING"
_PATHS = ("PYTHONPATH", "AWS_CA_BUNDLE", "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE")


def load(location: Location) -> Callable[[Any, Any], object]:
    """Import and return the handler. This changes `sys.path`, so call it in a child process."""
    sys.path.insert(0, str(location.root))
    file = location.file
    module = _import_file(location, file) if file else importlib.import_module(location.where)
    function: Callable[[Any, Any], object] | None = getattr(module, location.function, None)
    if not callable(function):
        raise NoSuchHandler(f"{location.where} has no function {location.function}.")
    return function


def _import_file(location: Location, file: Path) -> ModuleType:
    # We don't know which folder will be the root of the user's zip, so try each likely folder.
    sys.path += map(str, (file.parent, location.package_top(file), location.start))
    name = location.module
    if name not in sys.modules:
        return importlib.import_module(name)
    # The user's file has the same name as a module that is already imported, such as `queue`. This
    # process still needs that module, so load the user's file without adding it to `sys.modules`.
    spec: Any = spec_from_file_location(name, file)
    module = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def environment(location: Location, shell: Mapping[str, str]) -> dict[str, str]:
    """Return the shell's variables plus Lambda's, without the shell's AWS identity or locale."""
    unwanted = re.compile(f"{_IDENTITY}|{_LOCALE}")
    inherited = {name: value for name, value in shell.items() if not unwanted.fullmatch(name)}
    # Make relative paths absolute, because the handler's process starts in another folder.
    for name in _PATHS:
        if inherited.get(name):
            entries = inherited[name].split(os.pathsep)
            paths = [location.start / Path(entry).expanduser() for entry in entries]
            inherited[name] = os.pathsep.join(map(str, paths))
    context = make_context()
    return inherited | {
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
