"""The docs' recipes that need more than a synth."""

import json
import shlex

import pytest
from aws_cdk import Stack
from pathspec import GitIgnoreSpec

from tests.support.pages import blocks
from tests.support.processes import dev
from tests.support.synth import ENV, EXISTING, flat, function, new_app, only, resources, template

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


def test_the_recipes_for_adopting_create_no_new_table_or_secret():
    adopt_receiver, adopt_consumer, adopt_staging = blocks("docs/runbook.md", "python")
    app = new_app()
    stack = Stack(app, "Shop", env=ENV)
    names = {"app": app, "stack": stack, "function": function(stack)}
    names["staging_secret_arn"] = EXISTING["secretArn"]
    exec(adopt_receiver, names)
    exec(adopt_consumer, names)
    exec(adopt_staging, names)
    for document in (template(stack), template(names["staging"])):
        assert resources(document, "DynamoDB::Table") == {}
        assert resources(document, "SecretsManager::Secret") == {}
    consumer = only(template(stack), "Lambda::Function", "Function")
    table = consumer["Environment"]["Variables"]["VOTINOVA_IDEMPOTENCY_TABLE"]
    assert flat(table) == "CONSUMER_TABLE_NAME"


def test_the_settings_for_cdk_watch_exclude_what_setuptools_writes_but_no_source():
    [settings] = blocks("docs/packaging.md", "json")
    excluded = GitIgnoreSpec.from_lines(json.loads(settings)["watch"]["exclude"])
    written = ["libs/prices/build/lib/prices.py", "libs/prices/src/prices.egg-info/PKG-INFO"]
    sources = ["libs/prices/src/prices.py", "libs/prices/pyproject.toml", "app.py"]
    assert list(excluded.match_files(written + sources)) == written
