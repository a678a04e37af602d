"""The plain template. tests/deploy deploys it."""

import json
import re
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import pytest

from tests.support.pages import read
from tests.support.synth import has_null, only, resources
from votinova_cdk import template


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    template.write(folder := tmp_path_factory.mktemp("dist"))
    return folder


@pytest.fixture(scope="module")
def plain(dist):
    return json.loads((dist / "template.json").read_text())


def test_it_has_the_stacks_resources_and_outputs(plain, default):
    assert plain["Resources"].keys() - resources(plain, "SNS::Subscription").keys() == (
        default["Resources"].keys()
    )
    assert plain["Outputs"].keys() == default["Outputs"].keys()


def test_it_fits_a_direct_upload_and_needs_no_bootstrap(dist, plain):
    text = (dist / "template.json").read_text()
    assert (len(text) < 51_200, has_null(plain)) == (True, False)
    assert not re.search(r"NameOfThisStack|VotinovaReceiver-|cdk-|Bootstrap|Token\[|e\+289", text)


def test_its_parameters_reach_their_resources_and_check_themselves(plain):
    optional = {name for name, each in plain["Parameters"].items() if "Default" in each}
    assert plain["Parameters"].keys() - optional == {"CodeBucket", "CodeKey"}
    assert optional == {"AlarmEmail", "RetentionDays", "PermissionsBoundary"}
    assert only(plain, "SNS::Subscription")["Endpoint"] == {"Ref": "AlarmEmail"}
    assert [it["Condition"] for it in plain["Resources"].values() if "Condition" in it] == [
        "HasAlarmEmail"
    ]
    roles = resources(plain, "IAM::Role").values()
    assert [it["PermissionsBoundary"]["Fn::If"][1] for it in roles] == [
        {"Ref": "PermissionsBoundary"}
    ] * 2
    pattern = plain["Parameters"]["RetentionDays"]["AllowedPattern"]
    days = [it for it in (*range(5000), "7.5", "030", "") if re.fullmatch(pattern, str(it))]
    assert days == list(range(7, 3651))


def test_the_page_gives_the_longest_name(plain):
    rule = only(plain, "Events::Rule", "WebhooksEventLog")["Name"]["Fn::Sub"]
    longest = 64 - len(rule.removeprefix("${AWS::StackName}"))
    assert f"can have {longest} characters" in " ".join(read("docs/cloudformation.md").split())


def test_the_zip_has_the_handlers_and_on_their_python_their_bytecode(dist):
    with ZipFile(dist / "code.zip") as archive:
        assert "votinova_receiver/receiver_function.py" in archive.namelist()
        assert all(each.external_attr >> 16 & 0o004 for each in archive.infolist())
        has_bytecode = any(each.endswith(".cpython-313.pyc") for each in archive.namelist())
    assert has_bytecode == (sys.version_info[:2] == (3, 13))


@pytest.mark.slow
def test_cfn_lint_passes(dist):
    command = [
        Path(sys.executable).with_name("cfn-lint"),
        "-i",
        "W3005",
        "--",
        dist / "template.json",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
