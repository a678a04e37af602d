"""What stays out of a zip, with git itself as the judge where it can be."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from votinova_manifest.ignoring import Files

PATTERNS = ["*.env", "*.py", "?.py", "[ab].env", "c*", "a", "a/", "/a", "*/", "a/*", "a/**"]
PATTERNS += ["**/b", "b/a.env", "b/*.env", "a/**/c.py", "/top/b", "top/*/c.py"]
FILES = [
    f"top/{folder}{name}"
    for folder in ("", "a/", "b/", "a/b/", "b/a/", "a/a/")
    for name in ("a.env", "c.py")
]


def write(home, files):
    for name, content in files.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(content, encoding="utf-8")


def kept(top):
    return {path.relative_to(top).as_posix() for path in Files(top).walk()}


@pytest.mark.skipif(not shutil.which("git"), reason="needs git")
def test_it_keeps_what_git_keeps(tmp_path):
    def git(*words):
        alone = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
        return subprocess.check_output(["git", *words], cwd=tmp_path / "top", env=alone, text=True)

    write(tmp_path, dict.fromkeys([*FILES, "top/handler"], ""))
    git("init", "-q", "..")
    compared = 0
    for seed in range(300):
        chance = random.Random(seed)
        for folder in ("", "top/", "top/a/", "top/b/"):
            lines = (chance.choice(["", "", "!"]) + it for it in chance.sample(PATTERNS, 3))
            write(tmp_path, {f"{folder}.gitignore": "\n".join(lines)})
        listed = set(git("ls-files", "--others", "--exclude-standard").split())
        if "handler" in listed:  # otherwise git ignores the top itself
            assert kept(tmp_path / "top") == {it for it in listed if ".git" not in it}, seed
            compared += 1
    assert compared > 200


@pytest.mark.parametrize(
    ("files", "is_left_out"),
    [
        ({"home/shop/.gitignore": "*.env"}, True),
        ({"home/shop/.gitignore": "\ufeff*.env \r\n!\r\n"}, True),
        ({"home/shop/.gitignore": "*\n!*/\n!*.py"}, True),
        ({"home/.gitignore": "*.env"}, False),
        ({"home/shop/.gitignore": "*.env", "home/shop/build/.git": ""}, False),
        ({"home/shop/.gitignore": "build/\n*.env"}, False),
        ({"home/shop/.gitignore": "build/top/*"}, False),
        ({"home/shop/build/top/.gitignore": "*"}, False),
        ({"home/shop/.gitignore": "build/", "home/shop/build/top/.gitignore": "*.env"}, True),
    ],
)
def test_which_gitignore_files_count(tmp_path, monkeypatch, files, is_left_out):
    monkeypatch.setattr(Path, "home", lambda: tmp_path / "home")
    write(top := tmp_path / "home/shop/build/top", {"lms.py": "", "prod.env": ""})
    write(tmp_path, files)
    assert kept(top) == ({"lms.py"} if is_left_out else {"lms.py", "prod.env"})


def test_a_link_brings_in_nothing_that_git_ignores_where_it_leads(tmp_path):
    write(tmp_path, {".gitignore": "/lib/*.env", "lib/db.py": "", "lib/prod.env": "", "top/a": ""})
    (tmp_path / "top/shared").symlink_to("../lib")
    (tmp_path / "top/settings").symlink_to("../lib/prod.env")
    assert kept(tmp_path / "top") == {"a", "shared/db.py"}
