"""The docs' recipes that need more than a synth."""

import json
import shlex

import pytest
from aws_cdk import App, Stack
from pathspec import GitIgnoreSpec

from tests.support.pages import blocks, section
from tests.support.processes import dev
from tests.support.synth import ENV, flat, function, only, resources, template

USES_A_BUCKET = """
import os
import boto3
from votinova_receiver import once

bucket = boto3.resource("s3").Bucket(os.environ["BUCKET"])

@once()
def handler(event):
    bucket.put_object(Key=event.delivery_id, Body=b"")
    print("stored", [stored.key for stored in bucket.objects.all()])
"""


@pytest.mark.slow
def test_the_wrapper_module_gives_a_handler_its_bucket_under_dev(tmp_path):
    [wrapper] = blocks("docs/consumers.md", "py")
    [command] = (code for code in blocks("docs/consumers.md", "sh") if "src/local.py" in code)
    (tmp_path / "src").mkdir()
    (tmp_path / "src/local.py").write_text(wrapper)
    (tmp_path / "src/reports.py").write_text(USES_A_BUCKET)
    with dev(*shlex.split(command)[2:], cwd=tmp_path) as server:
        server.send("report.ready", "--id", "a")
        assert "stored ['test-a']" in server.expect(" done ")


def test_the_recipe_for_adopting_creates_no_new_table_or_secret():
    stack = Stack(App(), "Shop", env=ENV)
    names = {"stack": stack, "function": function(stack)}
    recipe = section("docs/runbook.md", "Destroy and adopt")
    for code in blocks("docs/runbook.md", "python"):
        assert code.splitlines()[-1] in recipe
        exec(code, names)
    document = template(stack)
    assert resources(document, "DynamoDB::Table") == {}
    assert resources(document, "SecretsManager::Secret") == {}
    variables = only(document, "Lambda::Function", "Function")["Environment"]["Variables"]
    assert flat(variables["VOTINOVA_IDEMPOTENCY_TABLE"]) == "CONSUMER_TABLE_NAME"


def test_the_settings_for_cdk_watch_exclude_what_setuptools_writes_but_no_source():
    [settings] = blocks("docs/packaging.md", "json")
    excluded = GitIgnoreSpec.from_lines(json.loads(settings)["watch"]["exclude"])
    written = ["libs/prices/build/lib/prices.py", "libs/prices/src/prices.egg-info/PKG-INFO"]
    sources = ["libs/prices/src/prices.py", "libs/prices/pyproject.toml", "app.py"]
    assert list(excluded.match_files(written + sources)) == written
