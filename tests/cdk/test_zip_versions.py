"""Which versions a consumer's zip gets, given lock files, markers and `requires-python`."""

import re
import sys
from pathlib import Path

import pytest
from aws_cdk import aws_lambda as lambda_
from aws_cdk.assertions import Annotations, Match

from tests.support.projects import (
    FROM_WHEELS,
    files_in,
    installed,
    library,
    make_wheel,
    project,
    pyproject,
    synthesise,
    uv,
    write,
    zip_in,
    zip_of,
)
from tests.support.synth import warnings
from votinova_cdk import ConfigurationError

LOCAL_INDEX = "[tool.uv]\nno-index = true\nfind-links = ['wheels']"


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    project(tmp_path, monkeypatch)
    make_wheel("driver")


def runtime(version):
    return lambda_.Runtime(f"python{version}", lambda_.RuntimeFamily.PYTHON)


def infos(stack):
    found = Annotations.from_stack(stack).find_info("*", Match.any_value())
    return [str(each.entry.data) for each in found]


def write_project(python=">=3.11", is_locked=False):
    write({"pyproject.toml": pyproject("acme", "driver", more=LOCAL_INDEX)})
    if is_locked:
        uv("lock")
    # uv locks only with a Python that the project allows, which this machine may lack.
    for file in filter(Path.exists, (Path("pyproject.toml"), Path("uv.lock"))):
        file.write_text(file.read_text().replace(">=3.11", python))


@pytest.mark.parametrize("is_locked", [False, True])
def test_a_project_that_excludes_the_synths_python_is_bundled_for_a_runtime_it_allows(is_locked):
    other = "3.13" if sys.version_info[:2] != (3, 13) else "3.12"
    write_project(f"=={other}.*", is_locked)
    zip = zip_of(requirements="pyproject.toml", runtime=runtime(other))
    assert installed(zip) == ["acme-1", "driver-1"]


@pytest.mark.parametrize("is_locked", [False, True])
@pytest.mark.parametrize(
    ("python", "version", "advised"),
    [(">=3.12", "3.11", "3_12"), (">=3.11, <3.13", "3.13", "3_12")],
)
def test_a_runtime_that_the_project_excludes_is_refused(python, version, advised, is_locked):
    write_project(python, is_locked)
    with pytest.raises(ConfigurationError, match=f"runtime=lambda_.Runtime.PYTHON_{advised}"):
        zip_of(requirements="pyproject.toml", runtime=runtime(version))


@pytest.mark.parametrize(("python", "advised"), [(">=3.14", "3_14"), ("<3.13", "3_12")])
def test_a_runtime_that_a_local_folder_excludes_is_refused(python, advised):
    write(library("prices", python=python) | {"src/requirements.txt": "../prices"})
    with pytest.raises(ConfigurationError, match=f"runtime=lambda_.Runtime.PYTHON_{advised}"):
        zip_of()


def test_requires_python_may_name_a_patch_release():
    write_project(">=3.13.2")
    assert "driver-1" in installed(zip_of(requirements="pyproject.toml"))


def test_markers_are_judged_for_a_recent_patch_release():
    make_wheel("backport")
    lines = ['driver; python_full_version >= "3.13.1"', 'backport; python_full_version < "3.13.1"']
    write({"src/requirements.txt": FROM_WHEELS + "\n".join(lines)})
    assert installed(zip_of()) == ["driver-1"]


def test_a_package_whose_wheels_need_a_newer_runtime_names_that_runtime():
    for python in ("cp311", "cp312"):
        make_wheel("binary", f"{python}-{python}-manylinux_2_28_aarch64")
    write({"src/requirements.txt": FROM_WHEELS + "binary"})
    with pytest.raises(ConfigurationError, match=r"newer runtime.*PYTHON_3_12"):
        zip_of(runtime=runtime("3.11"))


def test_a_package_that_no_runtime_has_gets_no_advice_to_change_the_runtime():
    write({"src/requirements.txt": FROM_WHEELS + "gone"})
    with pytest.raises(ConfigurationError, match="gone") as refusal:
        zip_of()
    assert "runtime=" not in str(refusal.value)


@pytest.mark.parametrize(
    ("lock", "advice"),
    [
        ("poetry.lock", "poetry export"),
        ("pdm.lock", "pdm export"),
        ("Pipfile.lock", "pipenv requirements"),
        ("pylock.toml", "tool that wrote"),
    ],
)
def test_another_tools_lock_is_refused_with_the_way_to_export_it(lock, advice):
    write_project()
    write({lock: ""})
    for requirements in ("pyproject.toml", lock):
        with pytest.raises(ConfigurationError, match=f"{re.escape(lock)}.*{advice}"):
            zip_of(requirements=requirements)


def test_a_poetry_project_without_a_project_table_gets_the_export_command():
    write({"pyproject.toml": "[tool.poetry]", "poetry.lock": ""})
    with pytest.raises(ConfigurationError, match="poetry export"):
        zip_of(requirements="pyproject.toml")


def test_a_file_exported_from_a_lock_is_installed_with_a_reminder_and_no_warning():
    make_wheel("driver", version="2")
    exported = "--no-index\n-f wheels\nDriver==1 ; python_version >= '3.11'"
    write({"poetry.lock": "", "requirements.txt": exported})
    stack = synthesise(requirements="requirements.txt")
    assert installed(zip_in(stack)) == ["driver-1"]
    assert not warnings(stack)
    assert "poetry.lock" in infos(stack)[0]


@pytest.mark.parametrize("lock", ["src/poetry.lock", "poetry.lock", "uv.lock", "../pdm.lock"])
def test_unpinned_requirements_near_a_lock_get_a_warning(lock):
    write({lock: "", "src/requirements.txt": FROM_WHEELS + "driver==1.*"})
    [warning] = warnings(synthesise())
    assert lock in warning
    assert "driver" in warning


def test_a_requirements_file_beside_an_unlocked_project_gets_a_warning():
    write_project()
    write({"requirements.txt": "driver==1"})
    [warning] = warnings(synthesise(requirements="pyproject.toml"))
    assert 'requirements="requirements.txt"' in warning


def test_an_export_whose_markers_exclude_the_runtime_is_refused():
    write({"poetry.lock": "", "requirements.txt": "driver==1 ; python_version < '3.13'"})
    with pytest.raises(ConfigurationError, match="runtime="):
        zip_of(requirements="requirements.txt")


def test_a_stale_lock_is_refused_even_if_this_machine_lacks_the_projects_python():
    write_project(">=3.99", is_locked=True)
    write({"pyproject.toml": Path("pyproject.toml").read_text().replace("driver", "driver>1")})
    with pytest.raises(ConfigurationError, match="the lock lacks driver>1"):
        zip_of(requirements="pyproject.toml", runtime=runtime("3.99"))


def test_a_second_lock_beside_uvs_gets_a_warning():
    write_project(is_locked=True)
    assert not warnings(synthesise(requirements="pyproject.toml"))
    write({"poetry.lock": ""})
    [warning] = warnings(synthesise(requirements="pyproject.toml"))
    assert "not those in poetry.lock" in warning


def test_ryes_lock_can_be_named_as_the_requirements_file():
    write({"requirements.lock": "--no-index\n-f wheels\ndriver==1"})
    stack = synthesise(requirements="requirements.lock")
    assert "driver.py" in files_in(zip_in(stack))
    assert not warnings(stack) + infos(stack)
