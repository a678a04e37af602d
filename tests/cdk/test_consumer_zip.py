"""What a consumer's zip holds: nothing stale, nothing private, and nothing of this machine."""

import os
import shutil
import stat
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest
from aws_cdk import App, Stack
from aws_cdk import aws_lambda as lambda_

from tests.support.projects import (
    ENTRY,
    FROM_WHEELS,
    THIS_PYTHON,
    files_in,
    installed,
    library,
    make_wheel,
    project,
    pyproject,
    synthesise,
    uv,
    write,
    zip_of,
)
from tests.support.synth import only, resources, template
from votinova_cdk import ConfigurationError, ConsumerFunction
from votinova_cdk.bundling import bundle, packages
from votinova_cdk.bundling.uv import bytecode_cache
from votinova_cdk.resources import asset

WORKSPACE = """
[dependency-groups]
dev = ["linter"]
[tool.uv]
no-index = true
find-links = ["wheels"]
workspace = {members = ["libs/*"]}
sources = {prices = {workspace = true}}
"""


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    project(tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("properties", "tag"),
    [
        ({}, "cp313-cp313-manylinux_2_34_aarch64"),
        ({"architecture": lambda_.Architecture.X86_64}, "cp313-cp313-manylinux_2_17_x86_64"),
        ({"runtime": lambda_.Runtime.PYTHON_3_11}, "cp311-cp311-manylinux_2_17_aarch64"),
    ],
)
def test_packages_are_installed_for_the_functions_runtime_and_architecture(properties, tag):
    for each in (tag, "cp313-cp313-manylinux_2_39_aarch64", "cp311-cp311-manylinux_2_28_aarch64"):
        make_wheel("driver", each, 'Requires-Dist: windows; sys_platform == "win32"\n')
    write({"src/requirements.txt": FROM_WHEELS + "driver"})
    assert files_in(zip_of(**properties))["driver.py"].decode() == f"# {tag}"


def test_another_checkout_gives_the_same_asset_and_any_change_gives_a_new_asset(
    tmp_path, monkeypatch
):
    for name in ("driver", "second"):
        make_wheel(name)
    write({"src/requirements.txt": FROM_WHEELS + "driver"})
    first = zip_of()
    monkeypatch.chdir(shutil.copytree(Path.cwd(), tmp_path / "another checkout"))
    Path("src/lms.py").chmod(0o600)
    Path("src/requirements.txt").write_text(FROM_WHEELS + "driver # ö", "utf-16", newline="\r\n")
    second = zip_of()
    assert second.name == first.name
    assert files_in(second) == files_in(first)
    assert not [name for name in files_in(second) if "bin/" in name or name.startswith(".")]
    assert all(path.stat().st_mode & stat.S_IROTH for path in second.rglob("*"))
    write({"src/requirements.txt": FROM_WHEELS + "second"})
    third = zip_of()
    write({"src/lms.py": "handler = print"})
    assert len({first.name, third.name, zip_of().name}) == 3


def test_the_projects_own_uv_settings_change_nothing():
    make_wheel("driver")
    write({"src/requirements.txt": FROM_WHEELS + "driver==1"})
    plain = files_in(zip_of())
    write({"uv.toml": "override-dependencies = ['driver==2']\ncompile-bytecode = true"})
    assert files_in(zip_of()) == plain


def test_only_code_goes_into_the_zip():
    junk = [".env", "__pycache__/a.pyc", "env/pyvenv.cfg", "env/lib/a.py"]
    junk += ["cdk.out/a.json", "node_modules/a.js", "build/CACHEDIR.TAG", "out/old.json"]
    write({f"src/{name}": "" for name in [*junk, "bin/tool", "mail/letter.txt", "mail/.token"]})
    write({"shared/words.py": ""})
    subprocess.run(["git", "init", "--quiet", "src"], check=True)
    Path("src/shared").symlink_to("../shared")
    found = files_in(zip_of(app=App(outdir=str(Path("src/out").absolute()))))
    assert found.keys() == {"lms.py", "bin/tool", "mail/letter.txt", "shared/words.py"}


def test_a_file_of_the_users_wins_and_leaves_uvs_cache_alone():
    make_wheel("driver")
    write({"src/requirements.txt": FROM_WHEELS + "driver", "src/driver.py": "# mine"})
    assert files_in(zip_of())["driver.py"] == b"# mine"
    Path("src/driver.py").unlink()
    assert files_in(zip_of())["driver.py"] == b"# py3-none-any"


def test_a_handler_in_a_package_has_the_same_root_that_dev_finds():
    write({"src/shop/__init__.py": "", "src/shop/main.py": "from .words import f"})
    write({"src/shop/words.py": "f = print"})
    document = template(synthesise("src/shop/main.py:f"))
    assert only(document, "Lambda::Function", "Lms")["Handler"] == "shop.main.f"
    assert "shop/main.py" in files_in(zip_of("src/shop/main.py:f"))
    write({"src/shop/requirements.txt": "driver"})
    with pytest.raises(ConfigurationError, match="won't be installed"):
        zip_of("src/shop/main.py:f")


@pytest.mark.parametrize(
    ("entry", "requirements", "properties", "cause"),
    [
        ("src/gone.py:handler", "", {}, "there is no file .*gone.py"),
        ("src/lms.py", "", {}, "file and .*function"),
        ("src/lms.py:handlr", "", {}, "has no function handlr"),
        ("src/renamed.py:handler", "", {}, "has no function handler"),
        ("src/relative.py:handler", "", {}, 'root="."'),
        ("src/jobs/crm.py:handler", "driver", {}, "requirements.txt won't be installed"),
        ("src.lms:handler", "", {}, "needs its handler's file"),
        (ENTRY, FROM_WHEELS + "source", {}, "(?s)source.*no usable wheels"),
        (ENTRY, "source @ ../wheels/source-1.tar.gz", {}, "source"),
        (ENTRY, "", {"requirements": "gone.txt"}, "gone.txt is not a file"),
        (ENTRY, "", {"requirements": "pyproject.toml"}, "export a requirements file"),
        (ENTRY, "", {"root": "wheels"}, "folder .*src/lms.py"),
        (ENTRY, "", {"exclude": "*.md"}, "must be a list"),
        (ENTRY, "--index-url http://127.0.0.1:9/simple\ndriver", {}, "(?s)127.0.0.1:9.*refused"),
        (ENTRY, "", {"runtime": lambda_.Runtime.NODEJS_22_X}, "needs Python 3.11"),
        (ENTRY, "", {"code": lambda_.Code.from_inline("x")}, "makes its own code"),
    ],
)
def test_a_mistake_stops_the_synth(monkeypatch, entry, requirements, properties, cause):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    write({"src/requirements.txt": requirements, "wheels/source-1.tar.gz": ""})
    write({"pyproject.toml": "[tool.poetry]"})
    write(
        {"src/renamed.py": 'def main(event, context):\n "Was handler."\n handler = vars(context)'}
    )
    write({"src/relative.py": "from .lms import handler", "src/jobs/crm.py": "handler = print"})
    with pytest.raises(ConfigurationError, match=cause):
        zip_of(entry, **properties)


def uv_project():
    for name in ("driver", "linter", "moto", "units"):
        make_wheel(name)
    make_wheel("votinova_receiver", requires="Requires-Dist: moto\n")
    write(library("libs/prices", "RATE = 1", "units"))
    needs = ("driver", "prices", "votinova-receiver")
    write({"pyproject.toml": pyproject("acme", *needs, more=WORKSPACE)})


def test_a_uv_project_gets_its_locked_versions_and_members_but_not_what_only_tests_need():
    uv_project()
    uv("lock")
    make_wheel("driver", version="2")
    zip = zip_of(requirements="pyproject.toml")
    assert installed(zip) == ["acme-1", "driver-1", "prices-1", "units-1"]
    assert files_in(zip)["prices/__init__.py"] == b"RATE = 1"


def test_a_pyproject_without_a_lock_gets_the_newest_versions():
    uv_project()
    make_wheel("driver", version="2")
    assert "driver-2" in installed(zip_of(requirements="pyproject.toml"))
    assert not Path("uv.lock").exists()


def test_a_member_of_a_workspace_gets_only_its_own_packages_from_the_workspaces_lock():
    uv_project()
    uv("lock")
    make_wheel("units", version="2")
    assert installed(zip_of(requirements="libs/prices/pyproject.toml")) == ["prices-1", "units-1"]


def test_the_workspaces_own_inputs_stay_out_of_a_members_zip():
    uv_project()
    uv("lock")
    found = files_in(zip_of(root=".", requirements="libs/prices/pyproject.toml"))
    assert not {"pyproject.toml", "uv.lock"} & found.keys()


def test_a_lock_that_is_behind_its_pyproject_is_refused():
    uv_project()
    uv("lock")
    make_wheel("driver", version="2")
    write({"pyproject.toml": Path("pyproject.toml").read_text().replace("driver", "driver>1")})
    with pytest.raises(ConfigurationError, match="Run `uv lock`"):
        zip_of(requirements="pyproject.toml")


def test_two_checkouts_of_a_uv_project_give_one_template_with_any_cache(tmp_path, monkeypatch):
    uv_project()
    uv("lock")
    settings = {"root": ".", "requirements": "pyproject.toml", "runtime": THIS_PYTHON}
    cold, warm = (template(synthesise(**settings)) for _ in range(2))
    monkeypatch.chdir(shutil.copytree(Path.cwd(), tmp_path / "another" / "check out"))
    assert cold == warm == template(synthesise(**settings))


@pytest.mark.parametrize("line", ["../prices", "-e ../prices", "prices @ ../prices"])
def test_a_local_folder_is_built_anew_though_uv_has_built_it_before(line):
    write(library("prices", "RATE = 1") | {"src/requirements.txt": line})
    uv("pip", "install", "--target", "elsewhere", "--python", sys.executable, "./prices")
    write({"prices/src/prices/__init__.py": "RATE = 2"})
    assert files_in(zip_of())["prices/__init__.py"] == b"RATE = 2"


def test_what_git_ignores_in_a_local_folder_stays_out_and_leaves_no_trace():
    write(library("prices") | {"src/requirements.txt": "../prices", ".gitignore": "*.env"})
    clean = files_in(zip_of())
    write({"prices/src/prices/prod.env": "TOKEN=1"})
    assert files_in(zip_of()) == clean


def test_a_local_wheel_that_was_built_again_under_its_version_is_read_again():
    write({"src/requirements.txt": FROM_WHEELS + "driver==1"})
    for code in ("V = 1", "V = 2"):
        make_wheel("driver", more={"driver.py": code})
        assert files_in(zip_of())["driver.py"].decode() == code


def test_the_variables_of_a_ci_image_change_nothing(monkeypatch):
    uv_project()
    uv("lock")
    plain = files_in(zip_of(requirements="pyproject.toml"))
    for name in ("UV_COMPILE_BYTECODE", "UV_LOCKED"):
        monkeypatch.setenv(name, "1")
    assert files_in(zip_of(requirements="pyproject.toml")) == plain


def test_a_source_archive_is_refused_though_uv_has_built_it_before():
    write(library("prices") | {"src/requirements.txt": "../prices-1.tar.gz"})
    with tarfile.open("prices-1.tar.gz", "w:gz") as archive:
        archive.add("prices", "prices-1")
    uv("pip", "install", "--target", "elsewhere", "--python", sys.executable, "prices-1.tar.gz")
    with pytest.raises(ConfigurationError, match="takes prices from its source"):
        zip_of()


def test_the_installers_inputs_stay_out_and_change_no_hash():
    make_wheel("driver")
    shutil.move("wheels", "src")
    write(library("src/libs/prices"))
    write({"src/requirements.txt": "-r lists/main.txt # all\ndriver\n./libs/prices"})
    write({"src/lists/main.txt": "--requirement=index.txt", "src/requirements-dev.txt": ""})
    zips = []
    for token in ("one", "two"):
        write({"src/lists/index.txt": f"--no-index\n-f ../wheels\n# https://{token}@index"})
        zips.append(zip_of())
    assert zips[0].name == zips[1].name
    kept = {name for name in files_in(zips[0]) if "dist-info" not in name}
    assert kept == {"driver.py", "lms.py", "prices/__init__.py"}


def test_this_package_comes_from_the_layer_even_without_a_subscription():
    make_wheel("votinova_receiver", requires="Requires-Dist: moto\n")
    write({"src/requirements.txt": FROM_WHEELS + "votinova-receiver"})
    write({"src/lms.py": "from votinova_receiver import Event as handler"})
    assert files_in(zip_of()).keys() == {"lms.py"}
    ConsumerFunction(stack := Stack(App(), "Shop"), "Lms", ENTRY)
    assert len(only(template(stack), "Lambda::Function")["Layers"]) == 1


def test_a_botocore_gets_the_boto3_that_goes_with_it():
    for version in "12":
        make_wheel("botocore", version=version)
        make_wheel("boto3", requires=f"Requires-Dist: botocore>={version}\n", version=version)
    write({"src/requirements.txt": FROM_WHEELS + "botocore==1"})
    assert installed(zip_of()) == ["boto3-1", "botocore-1"]


def test_a_wheels_programs_stay_without_this_machines_python():
    scripts = {"tool-1.data/scripts/convert": "#!/bin/sh\n", "tool-1.data/scripts/py": "#!python\n"}
    make_wheel("tool", more=scripts)
    write({"src/requirements.txt": FROM_WHEELS + "tool"})
    zip = zip_of()
    programs = {name: code for name, code in files_in(zip).items() if "bin/" in name}
    assert programs == {"bin/convert": b"#!/bin/sh\n", "bin/py": b"#!/usr/bin/env python3\n"}
    assert os.access(zip / "bin/convert", os.X_OK)


def test_exclude_leaves_files_out_and_brings_them_back():
    write({".gitignore": "*.env\nmade/", "src/prod.env": "", "src/notes.md": "", "src/.keep": ""})
    write({"src/made/schema.py": "", "src/made/other.py": ""})
    found = files_in(zip_of(exclude=["*.md", "!.keep", "!made/schema.py"]))
    assert found.keys() == {"lms.py", ".keep", "made/schema.py"}


@pytest.mark.parametrize(
    ("links", "cause"),
    [
        ({"a": ".", "b": "."}, "link .*src/a .*folder"),
        ({"up": ".."}, "link .*src/up .*parent"),
        ({"a": "a"}, "src/a is not a file"),
        ({"requirements.txt": "gone"}, "requirements.txt is not a file"),
        ({"Requirements.txt": "lms.py"}, "must be spelled requirements.txt"),
    ],
)
def test_a_bad_link_or_spelling_is_named(links, cause):
    for name, target in links.items():
        Path("src", name).symlink_to(target)
    with pytest.raises(ConfigurationError, match=cause):
        zip_of()


def test_without_bundling_the_synth_needs_no_index_and_gives_no_zip_that_could_be_deployed():
    write({"src/requirements.txt": "--index-url http://127.0.0.1:9\ndriver"})
    write({"src/lms.py": "from driver import handler"})
    stack = synthesise(app=App(context={"aws:cdk:bundling-stacks": []}))
    # S3 reserves this prefix.
    assert only(template(stack), "Lambda::Function")["Code"]["S3Bucket"].startswith("sthree-")


def test_functions_that_share_a_folder_build_it_once(monkeypatch):
    make_wheel("driver")
    write({"src/requirements.txt": FROM_WHEELS + "driver", "src/crm.py": "handler = print"})
    builds, install = [], packages.Installer.install
    monkeypatch.setattr(packages.Installer, "install", lambda *it: builds.append(1) or install(*it))
    stack = Stack(App(), "Shop")
    for name in ("lms", "crm"):
        ConsumerFunction(stack, name, f"src/{name}.py:handler")
    functions = resources(template(stack), "Lambda::Function").values()
    assert len({function["Code"]["S3Key"] for function in functions}) == 1
    assert len(builds) == 1


def test_a_change_of_the_code_publishes_a_new_version():
    def version():
        stack = synthesise(change=lambda function: function.current_version)
        return list(resources(template(stack), "Lambda::Version"))

    before = version()
    write({"src/lms.py": "handler = print"})
    assert version() != before


def size_of(zip):
    return sum(path.stat().st_size for path in zip.rglob("*") if path.is_file())


def test_a_zip_that_is_too_large_is_refused_with_its_largest_parts():
    for name, megabytes in (("pandas", 90), ("scipy", 200)):
        write({f"src/{name}/data": ""})
        os.truncate(f"src/{name}/data", megabytes * 10**6)
    with pytest.raises(ConfigurationError, match=r"scipy \(200 MB\), pandas \(90 MB\)"):
        zip_of()


def test_the_layer_counts_towards_the_limit_and_bytecode_leaves_20_mb_free(monkeypatch):
    write({"src/words.py": "WORD = 1"})
    bare = size_of(Path("src"))
    whole = size_of(zip_of(runtime=THIS_PYTHON))
    monkeypatch.setattr(bundle, "LARGEST_CODE", asset.size() + whole + 20 * 2**20 - 1)
    assert bare < size_of(zip_of(runtime=THIS_PYTHON)) < whole
    monkeypatch.setattr(bundle, "LARGEST_CODE", asset.size() + bare + 20 * 10**6)
    assert size_of(zip_of(runtime=THIS_PYTHON)) == bare
    monkeypatch.setattr(bundle, "LARGEST_CODE", asset.size() + bare - 1)
    with pytest.raises(RuntimeError, match="and Lambda takes"):
        zip_of(runtime=THIS_PYTHON)


def test_there_is_no_bytecode_beside_a_layer_of_unknown_size():
    def add_layer(function):
        arn = "arn:aws:lambda:us-east-1:111111111111:layer:pandas:1"
        function.add_layers(lambda_.LayerVersion.from_layer_version_arn(function, "Theirs", arn))

    assert not list(zip_of(runtime=THIS_PYTHON, change=add_layer).rglob("*.pyc"))


def test_the_zips_bytecode_is_valid_after_an_edit_and_whatever_the_file_times():
    make_wheel("driver")
    write({"src/requirements.txt": FROM_WHEELS + "driver", "src/template.py": "{% if %}"})
    for word in ("one", "two"):
        write({"src/lms.py": f"import driver\nhandler = print('{word}')"})
        for path in (zip := zip_of(runtime=THIS_PYTHON)).rglob("*"):
            os.utime(path, (0, 0))
        command = [sys.executable, "-vBS", "-c", "import lms"]
        done = subprocess.run(command, cwd=zip, capture_output=True, text=True)
        assert done.stdout == f"{word}\n"
        assert done.stderr.count(f"# code object from '{zip}/__pycache__/") == 2


def test_the_colours_that_cdk_turns_on_dont_get_into_the_caches_path(tmp_path):
    assert bytecode_cache.__wrapped__().parent == tmp_path / "cache"
