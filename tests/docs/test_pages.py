"""What the docs show has to run, and what they list has to exist."""

import inspect
import json
import re
import shlex

import pytest
import typer
from aws_cdk import App
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs

from tests.support.pages import PAGES, blocks, quoted, read, section, table
from tests.support.projects import pyproject, write
from tests.support.rig import ROOT
from tests.support.synth import (
    ACCOUNT,
    EXISTING,
    REGION,
    allowed,
    default_stack,
    flat,
    function,
    granted,
    only,
    own_stack,
    template,
)
from votinova_cdk import ConsumerFunction, VotinovaReceiver
from votinova_cdk.stack import KEYS
from votinova_cli.main import make_app
from votinova_receiver.functions.request import REFUSALS


def name(page):
    return str(page.relative_to(ROOT))


def role(stack, id):
    return iam.Role(stack, id, assumed_by=iam.AccountRootPrincipal())


@pytest.mark.parametrize(
    "page", [page for page in PAGES if blocks(page, "python") and page.stem != "tutorial"], ids=name
)
def test_each_pages_python_runs_and_synthesises(page, tmp_path, monkeypatch):
    stack, receiver = own_stack()
    stack.receiver = receiver
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src").mkdir()
    write(dict.fromkeys(re.findall(r'"(src/[\w/]+\.py):', read(page)), "handler = summary = print"))
    write({"pyproject.toml": pyproject("acme")})
    names = {
        "stack": stack,
        "app": stack.node.root,
        "receiver": receiver,
        "function": function(stack),
        "worker": function(stack, "Worker"),
        "queue": sqs.Queue(stack, "Queue"),
        "topic": sns.Topic(stack, "Topic"),
        "support_role": role(stack, "Support"),
        "on_call_role": role(stack, "OnCall"),
        "staging_secret_arn": EXISTING["secretArn"],
    }
    before = len(stack.node.root.node.find_all())
    for code in blocks(page, "python"):
        exec(code, names)
    assert names["receiver"] is not receiver or len(stack.node.root.node.find_all()) > before
    assert template(names["receiver"].node.scope)["Resources"]


@pytest.mark.parametrize("page", ["README", "docs/deploying", "docs/subscribing", "docs/runbook"])
def test_the_receivers_pages_need_no_term_of_consumers_or_tracking(page):
    prose = re.sub(r"\[[^]]*\]\([^)]*\)", "", read(f"{page}.md"))  # a link may lead up there
    terms = r"receipt|\bmarks?\b|own handler|\bowe[sd]?\b|\baudit\b|\btracked\b|\boverdue\b|`once"
    assert re.findall(terms, prose) == []


def kept_by_a_destroy(stack):
    found = template(stack)["Resources"].items()
    return [id for id, resource in found if resource.get("DeletionPolicy", "Delete") != "Delete"]


@pytest.mark.parametrize(
    ("page", "recipe"), [("tracking", "A smoke test"), ("deploying", "Tearing it down")]
)
def test_after_the_recipes_for_a_disposable_stack_a_destroy_keeps_nothing(
    page, recipe, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src").mkdir()
    (tmp_path / "src/summary.py").write_text("handler = summary = print")
    text = section(f"docs/{page}.md", recipe)
    if code := re.search(r"(?s)```python\n(.*?)```", text):
        exec(code[1], names := {"app": App()})
        stack = names["staging"]
    else:
        stack = default_stack(**dict(re.findall(r"-c votinova:(\w+)=(\w+)", text)))
        summary = ConsumerFunction(stack, "Summary", "src/summary.py:handler")
        stack.receiver.subscribe("Summary", events=["*"], target=summary)
    assert kept_by_a_destroy(stack) == []


def test_every_command_in_the_docs_parses():
    lines = [line for page in PAGES for code in blocks(page, "sh") for line in code.splitlines()]
    ours = [line.split(" | ")[0] for line in lines if line.startswith("votinova-receiver ")]
    calls = [shlex.split(line)[1:] for line in ours]
    assert len(calls) > 15
    for words in calls:
        command = typer.main.get_command(make_app(words[0]))
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        command.make_context("votinova-receiver", words)


def test_every_link_leads_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", read(page)):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            if anchor:
                headings = re.findall(r"(?m)^#+ (.*)", read(target).lower())
                slugs = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in slugs, (page, path, anchor)


def test_every_setting_answer_and_alarm_is_documented():
    page = "docs/deploying.md"
    rows = table(section(page, "Settings"))
    properties = list(inspect.signature(VotinovaReceiver.__init__).parameters)[3:]
    assert {each for row in rows for each in quoted(row[0])} == set(properties)
    rows += table(section(page, "Custom domain")) + table(section(page, "An HTTPS subscription"))
    assert {each for row in rows for each in quoted(row[1])} == set(KEYS)

    answers = section("docs/concepts.md", "Answers")
    assert all(f"{status} `{word}`" in answers for word, (status, _) in REFUSALS.items())

    _, receiver = own_stack(silence_hours=1)
    key = kms.Key(receiver.node.scope, "Key")
    receiver = VotinovaReceiver(receiver.node.scope, "All", silence_hours=1, encryption_key=key)
    sections = re.findall(r"(?m)^### (.*)", section("docs/runbook.md", "Alarms"))
    alarms = {*receiver.alarms, "DeadLetters", "ConsumerFailing", "WorkOverdue"}
    assert {name for heading in sections for name in heading.split(" and ")} == alarms


@pytest.mark.parametrize(("grant", "policies"), [("grant_read", 1), ("grant_operate", 2)])
def test_the_policies_are_what_the_grants_give(grant, policies):
    stack, receiver = own_stack()
    subscription = receiver.subscribe("All", events=["*"], target=sqs.Queue(stack, "Queue"))
    getattr(receiver, grant)(role(stack, "Person"))
    arns = {
        "STACK": stack.format_arn(service="cloudformation", resource="stack/Shop/*"),
        "CONSUMERS": stack.format_arn(
            service="ssm", resource="parameter/votinova/Shop-Polls/consumers"
        ),
        "RECORDS": stack.format_arn(service="dynamodb", resource="table/*VotinovaIdempotency*"),
        "RULES": stack.format_arn(service="events", resource="rule/Shop-Polls/*"),
        "FUNCTIONS": stack.format_arn(service="lambda", resource="function:*"),
        "SWEEPER_LOG": receiver.sweeper_log_group.log_group_arn,
        "TEST_ALARM": stack.format_arn(service="cloudwatch", resource="alarm:Shop-Polls/Test"),
        "TABLE": receiver.table.table_arn,
        "SECRET": receiver.secret.secret_arn,
        "BUS": receiver.bus.event_bus_arn,
        "ALARM_TOPIC": receiver.alarm_topic.topic_arn,
        "RECEIVER_LOG": receiver.receiver_log_group.log_group_arn,
        "ACCESS_LOG": receiver.access_log_group.log_group_arn,
        "EVENT_LOG": receiver.event_log_group.log_group_arn,
        "DEAD_LETTER_QUEUE": stack.format_arn(
            service="sqs", resource=subscription.dead_letter_queue_name
        ),
    }
    shown = [
        {
            "Effect": "Allow",
            "Action": quoted(actions),
            "Resource": quoted(
                re.sub(r"(\w+)_ARN", lambda found: flat(stack.resolve(arns[found[1]])), resources)
            ),
        }
        for heading in ("`grant_read`", "`grant_operate`")[:policies]
        for actions, resources in table(section("docs/permissions.md", heading))
    ]
    assert allowed({"PolicyDocument": {"Statement": shown}}) == granted(template(stack), "Person")


def test_the_key_statements_are_what_the_construct_adds():
    stack, _ = own_stack()
    VotinovaReceiver(stack, "Encrypted", encryption_key=kms.Key(stack, "Key"))
    added = only(template(stack), "KMS::Key")["KeyPolicy"]["Statement"]
    added = json.loads(json.dumps(added), object_hook=flat)
    text = blocks("docs/permissions.md", "json")[0].replace("arn:aws:", "arn:<AWS::Partition>:")
    shown = json.loads(text.replace("REGION", REGION).replace("ACCOUNT", ACCOUNT))
    assert added[1:3] == shown  # after the default statement, and before CDK's own for the bus


def test_every_page_that_the_code_names_exists():
    files = [path for top in ("lambda_src", "infra", "cli") for path in (ROOT / top).rglob("*.py")]
    named = {page for path in files for page in re.findall(r"docs/[\w-]+\.md", path.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_every_section_that_a_message_points_to_exists():
    files = [path for top in ("lambda_src", "infra", "cli") for path in (ROOT / top).rglob("*.py")]
    pointer = r"[Ss]ee '?([A-Z][\w ]+?)'? in (docs/[\w-]+\.md)"
    named = {found for path in files for found in re.findall(pointer, path.read_text())}
    assert len(named) >= 5
    named.add(("Split a function", "docs/runbook.md"))  # where the messages of 0.5.0 point
    named.add(("Split a function", "docs/consumers.md"))  # where the messages of 0.6.0 point
    assert [it for it in named if f"# {it[0]}\n" not in read(it[1])] == []
