"""A consumer in one line. test_consumer_zip.py and test_layouts.py have its zip."""

import re

import pytest
from aws_cdk import App, Duration, Stack, Validations
from aws_cdk import aws_ecr as ecr
from aws_cdk import aws_events_targets as cdk_targets
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_logs as logs
from cdk_nag import AwsSolutionsChecks

from tests.support.projects import ENTRY, project, write
from tests.support.synth import (
    consumer_parameters,
    function,
    only,
    own_stack,
    resources,
    template,
)
from votinova_cdk import ConfigurationError, ConsumerFunction


@pytest.fixture(autouse=True)
def in_a_project(tmp_path, monkeypatch):
    project(tmp_path, monkeypatch)


def subscribed(make, **more):
    stack, receiver = own_stack()
    receiver.subscribe("Lms", events=["*"], target=make(stack), **more)
    return template(stack)


def one_line(stack, **properties):
    return ConsumerFunction(stack, "Lms", ENTRY, **properties)


def variables(document):
    return only(document, "Lambda::Function", "Lms")["Environment"]["Variables"]


def test_a_consumer_function_has_defaults_for_its_runtime_size_timeout_and_logs():
    document = subscribed(one_line)
    defined = only(document, "Lambda::Function", "Lms")
    expected = {"Runtime": "python3.13", "Architectures": ["arm64"], "MemorySize": 512}
    assert defined.items() >= (expected | {"Timeout": 30, "Handler": "lms.handler"}).items()
    log_group = document["Resources"][defined["LoggingConfig"]["LogGroup"]["Ref"]]
    assert log_group["Properties"]["RetentionInDays"] == 30
    assert log_group["DeletionPolicy"] == "Delete"


def test_a_consumer_function_takes_the_properties_of_a_function():
    stack = Stack(App(), "Shop")
    own = {"timeout": Duration.minutes(2), "log_group": logs.LogGroup(stack, "Own")}
    one_line(stack, environment={"A": "b"}, **own)
    document = template(stack)
    assert only(document, "Lambda::Function")["Timeout"] == 120
    assert variables(document) == {"A": "b"}
    assert len(resources(document, "Logs::LogGroup")) == 1


@pytest.mark.parametrize(
    "target", [lambda it: it, lambda it: it.add_alias("live"), cdk_targets.LambdaFunction]
)
def test_subscribing_a_consumer_function_gives_it_the_consumer_api(target):
    document = subscribed(lambda stack: target(one_line(stack)))
    assert only(document, "Lambda::Function", "Lms")["Layers"]
    assert "VOTINOVA_IDEMPOTENCY_TABLE" in variables(document)
    assert consumer_parameters(document)


def test_a_consumer_function_gets_no_layer_if_the_app_declines_the_consumer_api():
    assert not resources(subscribed(one_line, consumer_api=False), "Lambda::LayerVersion")


def test_a_consumer_function_that_replaces_a_plain_function_keeps_all_its_resources():
    before = subscribed(lambda stack: function(stack, "Lms"), consumer_api=True)
    after = subscribed(one_line)
    assert before["Resources"].keys() < after["Resources"].keys()
    for kind in ("DynamoDB::Table", "SQS::Queue"):
        assert resources(before, kind) == resources(after, kind)
    [old], [new] = (consumer_parameters(it).values() for it in (before, after))
    assert old["Name"] == new["Name"]
    [group] = resources(after, "Logs::LogGroup").keys() - before["Resources"].keys()
    assert group in str(new["Value"])


def image(stack, **more):
    repository = ecr.Repository.from_repository_name(stack, "R", "r")
    code = lambda_.DockerImageCode.from_ecr(repository, **more)
    return lambda_.DockerImageFunction(stack, "Lms", code=code)


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (one_line, "lms.handler"),
        (lambda stack: one_line(stack, handler="wrapper.handler"), "lms.handler"),
        (lambda stack: function(stack, "Lms"), "index.handler"),
        (lambda stack: function(stack, "Lms", environment={"VOTINOVA_HANDLER": "a.b"}), "a.b"),
        (lambda stack: image(stack, cmd=["app.handler"]), "app.handler"),
        (image, None),
    ],
)
def test_the_synth_names_the_handler_whenever_the_handler_is_known(make, name):
    write({"src/wrapper.py": "from lms import handler"})
    assert variables(subscribed(make, consumer_api=True)).get("VOTINOVA_HANDLER") == name


def test_a_layer_that_is_added_after_the_subscription_doesnt_hide_the_handler():
    stack, receiver = own_stack()
    receiver.subscribe(
        "Lms", events=["*"], target=(lms := function(stack, "Lms")), consumer_api=True
    )
    lms.node.default_child.handler = "layer.wrap"
    assert variables(template(stack))["VOTINOVA_HANDLER"] == "index.handler"


def test_written_by_nobody_gives_the_layer_and_the_table_and_declares_nothing():
    document = subscribed(one_line, written_by="nobody")
    assert variables(document) == variables(subscribed(one_line))
    assert only(document, "Lambda::Function", "Lms")["Layers"]
    assert not consumer_parameters(document)
    with pytest.raises(ConfigurationError, match="leave deadline out"):
        subscribed(one_line, written_by="nobody", deadline=Duration.minutes(5))


def test_a_written_by_that_comes_too_late_is_refused():
    stack, receiver = own_stack()
    subscription = receiver.subscribe("Lms", events=["*"], target=(lms := one_line(stack)))
    with pytest.raises(ConfigurationError, match="where you first add it"):
        subscription.add_consumer_api(lms, written_by="hand")


def nag_findings(**properties):
    stack, receiver = own_stack()
    receiver.subscribe("Lms", events=["*"], target=one_line(stack, **properties))
    app = stack.node.root
    Validations.of(app).add_plugins(AwsSolutionsChecks(app))
    try:
        app.synth()
    except RuntimeError as error:
        return set(re.findall(r"AwsSolutions-(\w+)", str(error)))
    return set()


def test_a_consumer_function_with_its_defaults_passes_cdk_nag():
    assert nag_findings() == set()


def test_cdk_nag_still_reports_a_runtime_that_the_app_chose():
    assert nag_findings(runtime=lambda_.Runtime.PYTHON_3_12) == {"L1"}
