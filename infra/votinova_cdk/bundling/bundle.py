"""Copies a consumer's files and packages into one folder, with .pyc files if there is room."""

import functools
import hashlib
import os
import py_compile
import shutil
import sys
from collections import Counter
from contextlib import suppress
from importlib.util import MAGIC_NUMBER
from pathlib import Path

from votinova_shared.zips.consumer_zip import Zip
from votinova_shared.zips.ignoring import Files
from votinova_shared.zips.lambda_python import LARGEST_CODE, Version

from ..resources import asset
from ..validation import require
from .packages import Installer, Notice
from .uv import bytecode_cache

# The zip gets optional precompiled .pyc files only while this many bytes stay free under Lambda's
# size limit. If the zip were full, a later deploy with a larger layer could fail, because Lambda
# checks the size of the new layer together with the old zip.
ROOM_FOR_LARGER_LAYERS = 20 * 2**20


class Bundle:
    """The files of one Lambda zip. Functions with the same code and settings share a Bundle."""

    def __init__(
        self,
        root: Path,
        requirements: Path | None,
        exclude: tuple[str, ...],
        python: Version,
        architecture: str,
        outdir: Path,
    ) -> None:
        self.needs_the_layer = False
        self.notices: list[Notice] = []
        unwanted = {outdir}
        packages = None
        if requirements:
            installer = Installer(requirements, root, python, architecture)
            packages = installer.install(exclude)
            unwanted |= {*installer.inputs, *installer.folders.values()}
            # setuptools leaves a `build` folder and an egg-info folder in each project that it
            # builds or inspects. Neither belongs in the zip.
            unwanted |= {folder / "build" for folder in installer.folders.values()}
            exclude = (*installer.wheels.values(), "*.egg-info", *exclude)
            self.needs_the_layer = installer.names_this_package
            self.notices = installer.notices
        self.zip = Zip(Files(root, exclude, unwanted), python, packages)
        self._contents = dict(sorted(self.zip.contents().items()))
        self._sizes = Counter[str]()
        for name, path in self._contents.items():
            self._sizes[name.partition("/")[0]] += path.stat().st_size
        self.folder_and_hash = functools.cache(self._assemble)

    def room_beside(self, layers: int) -> int:
        """Return the bytes left under Lambda's size limit. Raise if the code is too large.

        `layers` is the total size of the function's layers, in bytes.
        """
        total = self._sizes.total() + layers
        largest = ", ".join(
            f"{name} ({size / 1e6:.0f} MB)" for name, size in self._sizes.most_common(4)
        )
        require(
            total <= LARGEST_CODE,
            f"The code would have {total:,} bytes, and Lambda takes at most {LARGEST_CODE:,}. The "
            f"largest parts of the zip of {self.zip.files.root} are {largest}. Drop a package, "
            "leave files out with exclude=, or use a container image.",
        )
        return LARGEST_CODE - total

    def _assemble(self, free_bytes: int) -> tuple[Path, str]:
        """Copy the zip's files into a new folder, and return the folder and its asset hash.

        The hash is computed from the sources and not from the bytecode, because compiling the same
        source twice can give different bytes.
        """
        can_compile = sys.version_info[:2] == self.zip.python
        room = free_bytes - ROOM_FOR_LARGER_LAYERS if can_compile else 0
        folder = asset.scratch()
        digest = hashlib.sha256()
        for name, source in self._contents.items():
            target = folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            content = source.read_bytes()
            is_program = os.access(source, os.X_OK)
            target.write_bytes(content)
            target.chmod(0o755 if is_program else 0o644)
            file_hash = hashlib.sha256(f"{name}:{is_program}:".encode() + content)
            digest.update(file_hash.digest())
            if room > 0 and name.endswith(".py"):
                file_hash.update(MAGIC_NUMBER)
                size = _add_bytecode(target, name, file_hash.hexdigest(), room)
                room -= size
                digest.update(b"bytecode" if size else b"")
        asset.make_readable(folder)
        return folder, digest.hexdigest()


def _add_bytecode(source: Path, name: str, key: str, room: int) -> int:
    """Add bytecode for `source` if it fits in `room` bytes. Return the number of bytes added.

    The bytecode is cached under `key`, so that each synth doesn't compile every package again.
    """
    cached = bytecode_cache() / key
    if not cached.exists():
        # A .py file that isn't valid Python, such as a code template, is zipped without bytecode.
        with suppress(py_compile.PyCompileError):
            asset.compile_module(source, name, cached)
    if not cached.exists():
        return 0
    size = cached.stat().st_size
    if size > room:
        return 0
    target = asset.bytecode_of(source)
    target.parent.mkdir(exist_ok=True)
    shutil.copyfile(cached, target)
    return size
