"""Only `ReceiverStack` reads the `votinova:` keys, so an app without one is told."""

import inspect

from aws_cdk import Stack
from aws_cdk import aws_dynamodb as dynamodb

from tests.support.synth import ENV, EXISTING, new_app, warnings
from votinova_cdk import ReceiverStack, VotinovaReceiver

ADOPTION = {f"votinova:{key}": EXISTING[key] for key in ("tableName", "secretArn")}


def ignored(stack):
    return [text for text in warnings(stack) if "votinova:ignoredContext" in text]


def test_the_warning_names_each_key_and_the_argument_to_pass():
    stack = Stack(new_app(context=ADOPTION), "Shop", env=ENV)
    VotinovaReceiver(stack, "Polls")
    [text] = ignored(stack)
    assert all(word in text for word in (*ADOPTION, "table=", "secret="))


def test_the_warning_names_the_argument_for_an_ignored_retention():
    stack = Stack(new_app(context={"votinova:retentionDays": 365}), "Shop", env=ENV)
    VotinovaReceiver(stack, "Polls")
    [text] = ignored(stack)
    assert "retention_days=" in text


def test_a_key_whose_argument_was_passed_isnt_named():
    stack = Stack(new_app(context=ADOPTION), "Shop", env=ENV)
    VotinovaReceiver(stack, "Polls", table=dynamodb.Table.from_table_name(stack, "Kept", "kept"))
    [text] = ignored(stack)
    assert "table=" not in text


def test_there_is_no_warning_if_a_later_stack_reads_the_keys():
    app = new_app(context=ADOPTION)
    stack = Stack(app, "Shop", env=ENV)
    VotinovaReceiver(stack, "Polls")
    reader = ReceiverStack(app, "Production", env=ENV)
    assert ignored(stack) + ignored(reader) == []


def test_a_stack_that_declines_the_context_isnt_advised_to_take_productions_ledger():
    assert ignored(ReceiverStack(new_app(context=ADOPTION), "Staging", read_context=False)) == []


def test_every_property_has_its_key_checked():
    from votinova_cdk.context import KEY_OF_PROPERTY
    from votinova_cdk.stack import KEYS

    parameters = inspect.signature(VotinovaReceiver.__init__).parameters.values()
    assert KEY_OF_PROPERTY.keys() == {
        each.name for each in parameters if each.kind is each.KEYWORD_ONLY
    }
    assert set(KEY_OF_PROPERTY.values()) <= set(KEYS)
