"""Runs uv for the function's Python version and architecture, rather than for this machine's."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from votinova_shared.zips.lambda_python import Version

from ..validation import ConfigurationError
from .runtimes import LATEST_PATCH, RUNTIMES, argument_for

_CLASHING_VARIABLES = ("UV_COMPILE_BYTECODE", "UV_FROZEN", "UV_LOCKED")
# The CDK turns coloured output on, and uv would then wrap the paths that it prints in colour codes.
_NO_COLOURS = "--color=never"
_NOTHING_FITS = re.compile("No solution found|binary distribution|wheel")

Result = subprocess.CompletedProcess[str]


class Uv:
    def __init__(self, requirements: Path, python: Version, architecture: str) -> None:
        self._requirements = requirements
        self._python = python
        self._architecture = architecture

    def attempt(self, *words: str) -> Result:
        variables = {
            name: value for name, value in os.environ.items() if name not in _CLASHING_VARIABLES
        }
        return subprocess.run(
            [find_uv_bin(), *words, _NO_COLOURS],
            cwd=self._requirements.parent,
            env=variables,
            capture_output=True,
            encoding="utf-8",
        )

    def run(self, *words: str) -> str:
        result = self.attempt(*words)
        if result.returncode:
            raise self._failure(result.stderr)
        return result.stdout

    def pip(self, *words: str) -> None:
        """Run `uv pip` for the function's runtime.

        If the command fails but would work on a newer runtime, the error names that runtime.
        """
        result = self._pip_for(self._python, words)
        if not result.returncode:
            return
        cause = re.sub(rf"\b(3\.\d+)\.{LATEST_PATCH}\b", r"\1", result.stderr)
        if not _NOTHING_FITS.search(cause):
            raise self._failure(cause)
        newer_runtimes = [runtime for runtime in RUNTIMES if runtime > self._python]
        for runtime in newer_runtimes:
            if not self._pip_for(runtime, words).returncode:
                advice = f"These packages install on a newer runtime. Pass {argument_for(runtime)}."
                raise self._failure(cause + advice)
        raise self._failure(cause)

    def _pip_for(self, python: Version, words: tuple[str, ...]) -> Result:
        # Lambda has glibc 2.26 for Python 3.11, and 2.34 for later versions. uv doesn't offer 2.26,
        # so use 2.17 in its place.
        glibc = "2_17" if python == (3, 11) else "2_34"
        processor = self._architecture.replace("arm64", "aarch64")
        major, minor = python
        return self.attempt(
            "pip",
            *words,
            "--quiet",
            f"--python={sys.executable}",
            f"--python-platform={processor}-manylinux_{glibc}",
            f"--python-version={major}.{minor}.{LATEST_PATCH}",
        )

    def _failure(self, cause: str) -> ConfigurationError:
        major, minor = self._python
        return ConfigurationError(
            f"Can't install {self._requirements} for Python {major}.{minor} on "
            f"{self._architecture}. Only wheels and local folders can be used.\n{cause}"
        )


@functools.cache
def bytecode_cache() -> Path:
    """Return the folder in which compiled bytecode is cached between synths.

    The folder is inside uv's cache, so a CI job that saves uv's cache also saves the bytecode.
    """
    command = [find_uv_bin(), "cache", "dir", "--no-config", _NO_COLOURS]
    uv_cache = subprocess.check_output(command, text=True).strip()
    return Path(uv_cache, "votinova-bytecode").absolute()
