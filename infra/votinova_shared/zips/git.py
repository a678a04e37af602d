"""Asks git which files it ignores. The folder doesn't have to be a git repository."""

import functools
import os
import re
import shutil
import subprocess
import tempfile
import weakref
from collections.abc import Iterable
from io import BufferedReader
from pathlib import Path, PurePosixPath
from typing import IO, cast

from votinova_receiver.errors import VotinovaError

# Matches git's warning about an unreadable ignore file. We treat the warning as a failure, because
# ignored files could otherwise end up in the zip.
_UNREADABLE_RULES = re.compile(r"\.gitignore|info/exclude")
_FIELDS_IN_AN_ANSWER = 4  # `git check-ignore` answers with source file, line, pattern and path


class GitFailed(VotinovaError):
    """Git is missing or has failed, so we can't tell which files to leave out of the zip."""

    def __init__(self, folder: Path, cause: str) -> None:
        super().__init__(
            f"git is needed to keep the ignored files of {folder} out of the zip, but {cause}"
        )


def is_checkout(folder: Path) -> bool:
    """Whether the folder is the top of a git checkout.

    In a worktree or a submodule, `.git` is a file. An empty `.git` folder doesn't count, because
    git disregards it.
    """
    marker = folder / ".git"
    return any(marker.iterdir()) if marker.is_dir() else os.path.lexists(marker)


class Git:
    """Tells which files git ignores, for a zip of the folder `root`.

    Every path that is passed in must have its symbolic links resolved.
    """

    def __init__(self, root: Path) -> None:
        self._root = root
        self._work_trees_around = functools.cache(self._find_work_trees)
        self._work_tree_for = functools.cache(self._choose_work_tree)

    def ignores(self, path: Path) -> bool:
        work_tree = self._work_tree_for(path.parent)
        return work_tree is not None and work_tree.ignores(path)

    def stop_ignoring(self, folder: Path) -> None:
        """Treat a git-ignored folder as not ignored, so that it goes into the zip.

        Patterns such as `*.log` still apply to the files inside it.
        """
        if work_tree := self._work_tree_for(folder.parent):
            work_tree.stop_ignoring(folder)

    def _choose_work_tree(self, folder: Path) -> "_WorkTree | None":
        """Return the work tree that decides which of the folder's files are ignored, or None."""
        passed_over = self._passed_over if folder.is_relative_to(self._root) else []
        for work_tree in self._work_trees_around(folder):
            if work_tree not in passed_over:
                return work_tree
        return None

    @functools.cached_property
    def _passed_over(self) -> list["_WorkTree"]:
        """The work trees whose ignore rules we skip.

        The user may zip a `build` folder that git ignores. Obeying git would leave that zip empty.
        """
        passed_over = []
        for work_tree in self._work_trees_around(self._root):
            if not work_tree.ignores_all_of(self._root):
                break
            passed_over.append(work_tree)
        return passed_over

    def _find_work_trees(self, folder: Path) -> tuple["_WorkTree", ...]:
        """Return the folders whose ignore rules may apply to `folder`, outermost first.

        There can be several, because any folder with a `.gitignore` counts as a `_WorkTree`. The
        search goes upwards from `folder`, and ends at the first git checkout.
        """
        if is_checkout(folder):
            return (_WorkTree(folder, is_checkout=True),)
        # Stop at the home folder. A `.gitignore` there is usually meant for the user's dotfiles.
        if folder == Path.home().resolve() and folder not in (self._root, Path.cwd()):
            return ()
        outer = () if folder == folder.parent else self._work_trees_around(folder.parent)
        if (folder / ".gitignore").is_file():
            return (*outer, _WorkTree(folder, is_checkout=False))
        return outer


class _WorkTree:
    """A folder with ignore rules: a git checkout, or a plain folder with a `.gitignore`."""

    def __init__(self, top: Path, is_checkout: bool) -> None:
        self._top = top
        self._is_checkout = is_checkout

    def ignores(self, path: Path) -> bool:
        return self._matches_a_pattern(path) and self._name(path) not in self._kept_anyway

    def ignores_all_of(self, folder: Path) -> bool:
        """Whether git ignores everything in the folder.

        Hidden files don't count, because a build folder often has a tracked `.gitkeep`.
        """
        if not self._matches_a_pattern(folder / "any other name"):
            return False
        return all(self.ignores(path) for path in folder.glob("[!.]*"))

    def stop_ignoring(self, folder: Path) -> None:
        if not self._matches_a_pattern(folder):
            return
        # Git lists no files inside an ignored folder. So un-ignore the folder and its parents with
        # `!` patterns, for this one command, and keep the files that git then lists.
        name = self._name(folder)
        escaped_name = re.sub(r"([^\w/])", r"\\\1", name)
        patterns = [f"--exclude=!/{path}/" for path in _with_their_folders([escaped_name])]
        files = self._list_files("--others", *patterns, "--", f":(literal){name}")
        self._kept_anyway.update(_with_their_folders(files))

    @functools.cached_property
    def _kept_anyway(self) -> set[str]:
        """The paths that match an ignore pattern but are kept, such as files that git tracks."""
        return _with_their_folders(self._list_files("--cached", "--ignored"))

    def _name(self, path: Path) -> str:
        return path.relative_to(self._top).as_posix()

    def _matches_a_pattern(self, path: Path) -> bool:
        process, errors = self._checker
        assert process.stdin
        # Without the "./", git would read a leading colon in the name as special pathspec syntax.
        question = os.fsencode(f"./{self._name(path)}\0")
        try:
            os.write(process.stdin.fileno(), question)
        except BrokenPipeError:
            raise self._failure(_text_of(errors)) from None
        answer = b""
        while answer.count(b"\0") < _FIELDS_IN_AN_ANSWER:
            chunk = cast(BufferedReader, process.stdout).read1()
            if not chunk:
                raise self._failure(_text_of(errors))
            answer += chunk
        if errors.tell() and _UNREADABLE_RULES.search(warnings := _text_of(errors)):
            raise self._failure(warnings)
        pattern = answer.split(b"\0")[2]
        return bool(pattern) and not pattern.startswith(b"!")

    @functools.cached_property
    def _checker(self) -> tuple["subprocess.Popen[bytes]", IO[bytes]]:
        """A running `git check-ignore` process, and the file that collects its errors.

        The process is reused, because starting git takes as long as checking 100 paths.
        """
        errors = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (`_stop` closes the file)
        # `--no-index` is faster, but git then reports a file that matches an ignore pattern even if
        # the file is tracked. Our `ignores` method corrects that, by checking `_kept_anyway`.
        options = ["--no-index", "--stdin", "-z", "--verbose", "--non-matching"]
        process = self._start([*self._command, "check-ignore", *options], errors)
        weakref.finalize(self, _stop, process, errors)
        return process, errors

    def _list_files(self, *options: str) -> list[str]:
        output = self._run([*self._command, "ls-files", "-z", "--exclude-standard", *options])
        return output.split("\0")

    @functools.cached_property
    def _command(self) -> list[str]:
        """The start of every git command line for this work tree.

        In CI, another user often owns the repository. Git then refuses to read it, unless
        `--git-dir` names it.
        """
        # Turn off `core.fsmonitor`, with which the repository's owner could make git run a program.
        command = ["git", "-c", "core.fsmonitor=", f"--work-tree={self._top}"]
        if self._is_checkout:
            return [*command, f"--git-dir={self._top / '.git'}"]
        empty_repository = tempfile.mkdtemp(prefix="votinova-git-")
        weakref.finalize(self, shutil.rmtree, empty_repository, ignore_errors=True)
        self._run(["git", "init", "--quiet", "--bare", "--template=", empty_repository])
        return [*command, f"--git-dir={empty_repository}", "-c", f"core.excludesFile={os.devnull}"]

    def _run(self, command: list[str]) -> str:
        process = self._start(command, subprocess.PIPE)
        output, errors = map(os.fsdecode, process.communicate())
        if process.returncode or _UNREADABLE_RULES.search(errors):
            raise self._failure(errors)
        return output

    def _start(self, command: list[str], errors: IO[bytes] | int) -> "subprocess.Popen[bytes]":
        # Inside a git hook, variables such as GIT_INDEX_FILE would point git at another repository.
        variables = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("GIT_") or name.startswith("GIT_CONFIG_")
        }
        try:
            return subprocess.Popen(
                command,
                cwd=self._top,
                env=variables,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
            )
        except OSError as error:
            cause = f"git can't be started ({error.strerror}). Install git, and put it on the PATH."
            raise GitFailed(self._top, cause) from None

    def _failure(self, errors: str) -> GitFailed:
        fix = (
            "Fix the problem that git reports above. Each .gitignore must be a readable file, and "
            "not a link. If the folder is only a copy of a checkout and its .git is broken, delete "
            "that .git."
        )
        return GitFailed(self._top, f"git failed:\n{errors.strip()}\n{fix}")


def _with_their_folders(names: Iterable[str]) -> set[str]:
    """Return the paths together with all of their parent folders."""
    paths = set()
    for path in map(PurePosixPath, names):
        paths.update([path, *path.parents])
    return {str(path) for path in paths} - {"."}


def _text_of(file: IO[bytes]) -> str:
    file.seek(0)
    return os.fsdecode(file.read())


def _stop(process: "subprocess.Popen[bytes]", errors: IO[bytes]) -> None:
    process.kill()
    process.communicate()
    errors.close()
