"""What stays out of a zip. Where it can be, the judge is what `git add` would take."""

import os
import random
import shutil
import subprocess
from pathlib import Path

import pytest

from votinova_receiver import VotinovaError
from votinova_shared.zips.ignoring import Files

PATTERNS = ["*.env", "*.py", "?.py", "[ab].env", "c*", "a", "a/", "/a", "*/", "a/*", "a/**"]
PATTERNS += ["**/b", "b/a.env", "b/*.env", "a/**/c.py", "/root/b", "root/*/c.py", "[[:lower:]].py"]
FILES = [
    f"root/{folder}{name}"
    for folder in ("", "a/", "b/", "a/b/", "b/a/", "a/a/")
    for name in ("a.env", "c.py")
]


@pytest.fixture(autouse=True)
def in_an_empty_project(tmp_path, monkeypatch):
    (tmp_path / "home/shop").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "home/shop")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(content, encoding="utf-8")


def touch(*names):
    write(dict.fromkeys(names, ""))


def git(*words):
    settings = ["user.name=Test", "user.email=test@example.com", "protocol.file.allow=always"]
    options = [word for setting in settings for word in ("-c", setting)]
    variables = {name: os.environ[name] for name in ("PATH", "HOME")}
    return subprocess.check_output(["git", *options, *words], env=variables, text=True)


def commit_all(folder="."):
    git("init", "-q", folder)
    git("-C", folder, "add", ".")
    git("-C", folder, "commit", "-qm", "All")


def kept(root="src", exclude=()):
    root = Path(root).absolute()
    return {path.relative_to(root).as_posix() for path in Files(root, exclude).walk()}


def test_under_random_rules_the_zip_has_the_files_that_git_would_add():
    touch(*FILES, "root/handler")
    git("init", "-q")
    git("add", "root/handler", "root/a/b/c.py")
    for seed in range(100):
        chance = random.Random(seed)
        for folder in ("", "root/", "root/a/", "root/b/"):
            lines = (chance.choice(["", "", "!"]) + line for line in chance.sample(PATTERNS, 3))
            write({f"{folder}.gitignore": "\n".join(lines)})
        listed = git("-C", "root", "ls-files", "--cached", "--others", "--exclude-standard").split()
        assert kept("root") == {name for name in listed if ".git" not in name}, seed


@pytest.mark.parametrize("is_checkout", [False, True])
def test_a_folder_that_a_negation_brings_back_keeps_the_other_rules(is_checkout):
    write({".gitignore": "*.env\nfunctions/*\n!functions/crm"})
    touch("functions/crm/crm.py", "functions/crm/prod.env")
    if is_checkout:
        git("init", "-q")
    assert kept("functions/crm") == {"crm.py"}


@pytest.mark.parametrize("rules", [".git/info/exclude", "../.config/git/ignore"])
def test_in_a_checkout_the_rules_outside_gitignore_files_count(rules):
    git("init", "-q")
    touch("src/lms.py", "src/token.json")
    write({rules: "token.json"})
    assert kept() == {"lms.py"}


def test_a_tracked_file_goes_into_the_zip_whatever_the_patterns():
    write({".gitignore": "*.sql\ndata/"})
    touch("src/lms.py", "src/query.sql", "src/dump.sql", "src/data/rates.csv", "src/data/big.csv")
    git("init", "-q")
    git("add", "-f", "src/query.sql", "src/data/rates.csv")
    assert kept() == {"lms.py", "query.sql", "data/rates.csv"}


def test_a_worktree_has_the_rules_of_its_repository():
    touch("src/lms.py")
    commit_all()
    write({".git/info/exclude": "token.json"})
    git("worktree", "add", "-q", "../other")
    touch("../other/src/token.json")
    assert kept("../other/src") == {"lms.py"}


@pytest.mark.parametrize("kind", ["submodule", "nested repository"])
def test_an_inner_repository_has_its_own_rules(kind):
    write({".gitignore": "*.sql", "src/lms.py": ""})
    commit_all()
    write({"../library/.gitignore": "*.env", "../library/query.sql": ""})
    commit_all("../library")
    words = ["submodule", "add"] if kind == "submodule" else ["clone"]
    git(*words, "-q", str(Path("../library").resolve()), "src/library")
    touch("src/library/prod.env")
    assert kept() == {"lms.py", "library/query.sql"}
    assert kept("src/library") == {"query.sql"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_a_checkout_of_another_user_is_read_without_starting_its_programs():
    write({".gitignore": "*.env", "src/lms.py": "", "src/prod.env": ""})
    commit_all()
    git("config", "core.fsmonitor", "touch started; true")
    for path in (Path(), *Path().rglob("*")):
        os.chown(path, 12345, 12345)
    with pytest.raises(subprocess.CalledProcessError):
        git("ls-files")
    assert kept() == {"lms.py"}
    assert not Path("started").exists()


def test_the_variables_of_a_git_hook_change_nothing(monkeypatch):
    write({".gitignore": "*.sql", "src/lms.py": "", "src/query.sql": ""})
    git("init", "-q")
    git("add", "-f", "src/query.sql")
    monkeypatch.setenv("GIT_INDEX_FILE", str(Path("other-index").absolute()))
    monkeypatch.setenv("GIT_LITERAL_PATHSPECS", "1")
    assert kept() == {"lms.py", "query.sql"}


def test_a_file_name_is_never_read_as_a_pattern_or_an_option():
    names = [":(top)a", "-a", "[a]", "*", "two\nlines", '"quoted"', "größe"]
    touch(*names, *(f"{name}.env" for name in names))
    write({".gitignore": "*.env"})
    assert kept(".") == set(names)


@pytest.mark.parametrize(
    ("files", "is_left_out"),
    [
        ({".gitignore": "*.env"}, True),
        ({".gitignore": "\ufeff*.env \r\n!\r\n"}, True),
        ({".gitignore": "*\n!*/\n!*.py"}, True),
        ({".gitignore": "[[:lower:]]rod.env"}, True),
        ({"../.gitignore": "*.env"}, False),
        ({"../.config/git/ignore": "*.env", ".gitignore": "other"}, False),
        ({".gitignore": "build/\n*.env"}, False),
        ({".gitignore": "build/root/*"}, False),
        ({"build/root/.gitignore": "*"}, False),
        ({".gitignore": "build/", "build/root/.gitignore": "*.env"}, True),
    ],
)
def test_a_copy_without_git_follows_only_the_ignore_rules_that_apply_to_its_root(
    files, is_left_out
):
    touch("build/root/lms.py", "build/root/prod.env")
    write(files)
    assert kept("build/root") == ({"lms.py"} if is_left_out else {"lms.py", "prod.env"})


@pytest.mark.parametrize("rules", ["build/", "build/root/*\n!.gitkeep"])
def test_a_root_that_a_checkout_ignores_as_a_whole_goes_into_the_zip(rules):
    write({".gitignore": f"*.so\n{rules}"})
    touch("build/root/lms.py", "build/root/fast.so", "build/root/.gitkeep")
    commit_all()
    assert kept("build/root") == {"lms.py", "fast.so"}


def test_a_root_whose_files_are_each_ignored_is_no_build_folder():
    write({".gitignore": "made.py\n*.env", "src/made.py": "", "src/prod.env": ""})
    assert kept(exclude=["!made.py"]) == {"made.py"}


@pytest.mark.parametrize("is_checkout", [False, True])
def test_bringing_back_a_folder_leaves_out_the_files_that_have_a_pattern_of_their_own(is_checkout):
    write({".gitignore": "*.env\nmade*/\nlogs/"})
    touch("src/lms.py", "src/made [1]/a/b.py", "src/made [1]/a/prod.env", "src/made [1]/logs/a")
    if is_checkout:
        git("init", "-q")
    assert kept(exclude=["!made*"]) == {"lms.py", "made [1]/a/b.py"}


def test_bringing_back_a_kind_of_file_opens_no_ignored_folder():
    write({".gitignore": "*.pem\nprivate/"})
    touch("src/lms.py", "src/certificates/ca.pem", "src/private/key.pem")
    assert kept(exclude=["!*.pem"]) == {"lms.py", "certificates/ca.pem"}


def test_a_link_brings_in_nothing_that_git_ignores_where_it_leads():
    write({".gitignore": "/lib/*.env\n/private/"})
    touch("lib/db.py", "lib/prod.env", "private/key.json", "src/lms.py")
    links = {"shared": "lib", "settings": "lib/prod.env", "key": "private/key.json"}
    for name, target in (links | {"keys": "private"}).items():
        Path("src", name).symlink_to(f"../{target}")
    assert kept() == {"lms.py", "shared/db.py"}
    assert kept(exclude=["!keys"]) == {"lms.py", "shared/db.py", "keys/key.json"}


def test_a_link_out_of_an_ignored_root_brings_in_no_ignored_file():
    write({".gitignore": "build/\nprivate/", "build/lms.py": "", "private/key.pem": ""})
    Path("build/key.pem").symlink_to("../private/key.pem")
    assert kept("build") == {"lms.py"}


def test_an_empty_git_folder_is_no_checkout():
    write({".gitignore": "*.env", "src/lms.py": "", "src/prod.env": ""})
    Path("src/.git").mkdir()
    assert kept() == {"lms.py"}


def test_git_is_needed_only_if_there_are_rules(monkeypatch):
    touch("src/lms.py", "src/deep/prod.env")
    monkeypatch.setenv("PATH", "")
    assert kept() == {"lms.py", "deep/prod.env"}
    write({"src/deep/.gitignore": "*.env"})
    with pytest.raises(VotinovaError, match="Install git"):
        kept()


def test_a_worktree_that_lost_its_repository_stops_the_synth():
    write({".git": "gitdir: /gone", "src/lms.py": ""})
    with pytest.raises(VotinovaError, match="not a git repository"):
        kept()


def test_rules_that_git_cannot_read_stop_the_synth():
    write({"rules": "*.env", "src/lms.py": "", "src/prod.env": ""})
    Path(".gitignore").symlink_to("rules")
    with pytest.raises(VotinovaError, match=r"\.gitignore"):
        kept()


def test_a_damaged_index_stops_the_synth():
    write({".gitignore": "*.sql", "src/lms.py": "", "src/query.sql": ""})
    git("init", "-q")
    shutil.copy(".gitignore", ".git/index")
    with pytest.raises(VotinovaError, match="index"):
        kept()
