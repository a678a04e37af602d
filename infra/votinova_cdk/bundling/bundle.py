"""Puts a consumer's files and packages into one folder, with bytecode as far as there is room."""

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

# An update gives the function its new layers while it still has its old code, and that mix must fit
# Lambda's limit too. Bytecode leaves this much room, so that a layer can grow.
ROOM_FOR_LARGER_LAYERS = 20 * 2**20


class Bundle:
    """The files of one zip, which any number of functions can share."""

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
            # setuptools leaves `build` and an egg-info in a project that it builds or inspects.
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
        """The bytes that Lambda's limit leaves, with layers of that size."""
        total = self._sizes.total() + layers
        largest = ", ".join(
            f"{name} ({size / 1e6:.0f} MB)" for name, size in self._sizes.most_common(4)
        )
        require(
            total <= LARGEST_CODE,
            f"The code would have {total:,} bytes, and Lambda takes {LARGEST_CODE:,}. The largest "
            f"parts of the zip of {self.zip.files.root} are {largest}. Drop a package, leave files "
            "out with exclude=, or use a container image.",
        )
        return LARGEST_CODE - total

    def _assemble(self, free_bytes: int) -> tuple[Path, str]:
        """The hash covers the sources, since equal sources don't always give equal bytecode."""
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
    """Return the bytes that it takes. A cache spares each synth the compiling of every package."""
    if not (cached := bytecode_cache() / key).exists():
        with suppress(py_compile.PyCompileError):  # such as a template, which nothing imports
            asset.compile_module(source, name, cached)
    if not cached.exists() or (size := cached.stat().st_size) > room:
        return 0
    (target := asset.bytecode_of(source)).parent.mkdir(exist_ok=True)
    shutil.copyfile(cached, target)
    return size
