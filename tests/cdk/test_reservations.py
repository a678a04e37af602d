"""One receiver for each ledger, secret and endpoint name. tests/deploy has a deploy that fails."""

import re

import pytest
from aws_cdk import Aws, CfnParameter, NestedStack, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_secretsmanager as secretsmanager

from tests.support.plain import evaluate
from tests.support.synth import (
    ENV,
    EXISTING,
    FLAGS,
    default_template,
    new_app,
    own_stack,
    plain_template,
    resources,
    template,
)
from votinova_cdk import ConfigurationError, ReceiverStack, VotinovaReceiver
from votinova_cdk.plain_templates import receiver as receiver_template
from votinova_receiver.declaration import consumers_path

SECRET_ARN = EXISTING["secretArn"]
RESERVED = {
    "/votinova/one-receiver-per-ledger/old-ledger",
    "/votinova/one-receiver-per-secret/old-AbCdEf",
    "/votinova/one-receiver-per-endpoint-name/VotinovaReceiver-Webhooks",
}


def reserved(document, **values):
    """The parameters' names, if a ledger or secret that the stack creates is the one above."""

    def with_values(value):
        match value:
            case {"Ref": str(name)} if "Ledger" in name:
                return "old-ledger"
            case {"Fn::GetAtt": [name, "Id"]} if "Secret" in name:
                return SECRET_ARN
            case dict():
                return {name: with_values(inner) for name, inner in value.items()}
            case list():
                return [with_values(inner) for inner in value]
        return value

    given = {"AWS::StackName": "VotinovaReceiver"} | values
    deployed = evaluate({"Parameters": {}} | with_values(document), **given)
    return {parameter["Name"] for parameter in resources(deployed, "SSM::Parameter").values()}


def test_creating_and_adopting_reserve_the_same_names_under_the_same_ids(default):
    adopting = default_template(**EXISTING)
    assert reserved(default) == reserved(adopting) == RESERVED
    assert resources(default, "SSM::Parameter").keys() == (
        resources(adopting, "SSM::Parameter").keys()
    )


def test_the_plain_template_reserves_the_same_names():
    plain = plain_template(receiver_template)
    assert reserved(plain) == RESERVED
    assert reserved(plain, TableName="old-ledger", SecretArn=SECRET_ARN) == RESERVED
    assert "/votinova/one-receiver-per-endpoint-name/Polls-Webhooks" in reserved(
        plain, Name="Polls"
    )


def test_a_secrets_name_gives_one_valid_parameter_name_at_synth_and_at_deploy():
    arn = SECRET_ARN.replace("old", "/team//a+b=c@d.e")
    stack = Stack(new_app(), "Shop")
    given = CfnParameter(stack, "Given").value_as_string
    secret = secretsmanager.Secret.from_secret_complete_arn(stack, "Kept", given)
    VotinovaReceiver(stack, "Polls", secret=secret)
    expected = "/votinova/one-receiver-per-secret/_team__a_b_c_d.e-AbCdEf"
    assert expected in reserved(template(stack), Given=arn)
    assert expected in reserved(default_template(secretArn=arn))


def test_neither_function_exists_before_the_names_are_reserved(default):
    parameters = resources(default, "SSM::Parameter")
    assert [each["Value"] for each in parameters.values()] == [{"Ref": "AWS::StackName"}] * 3
    for name in resources(default, "Lambda::Function"):
        assert parameters.keys() <= set(default["Resources"][name]["DependsOn"])


def test_a_new_endpoint_name_or_a_move_to_the_construct_keeps_the_parameters_ids(default):
    stack = Stack(new_app(context=FLAGS), "VotinovaReceiver")
    VotinovaReceiver(stack, "Webhooks", endpoint="renamed")
    moved = template(stack)
    assert resources(moved, "SSM::Parameter").keys() == resources(default, "SSM::Parameter").keys()
    assert reserved(moved) - RESERVED == {"/votinova/one-receiver-per-endpoint-name/renamed"}


def test_no_reservation_is_read_as_a_consumer(default):
    # A path is read recursively, so a reservation would have to lie below it.
    below_consumers = re.compile(consumers_path("[^/]+") + "/")
    assert [bool(below_consumers.match(name)) for name in reserved(default)] == [False] * 3


SHARED = {
    "endpoint": lambda stack: "polls",
    "table": lambda stack: dynamodb.Table.from_table_name(stack, "Kept", "old-ledger"),
    "secret": lambda stack: secretsmanager.Secret.from_secret_complete_arn(
        stack, "Kept", SECRET_ARN
    ),
}


@pytest.mark.parametrize("argument", SHARED)
def test_two_receivers_of_one_app_cant_share_a_reserved_name_and_the_error_gives_the_fix(argument):
    app = new_app()
    production = Stack(app, "Production", env=ENV)
    staging = NestedStack(Stack(app, "Staging"), "Inner")
    VotinovaReceiver(production, "Polls", **{argument: SHARED[argument](production)})
    message = rf"Production/Polls and Staging/Inner/Polls would share .*{argument}=.*env="
    with pytest.raises(ConfigurationError, match=message):
        VotinovaReceiver(staging, "Polls", **{argument: SHARED[argument](staging)})


@pytest.mark.parametrize("argument", ["table", "secret"])
def test_a_receiver_cant_use_the_ledger_or_secret_that_another_receiver_creates(argument):
    stack, first = own_stack()
    with pytest.raises(ConfigurationError, match=f"{argument}="):
        VotinovaReceiver(stack, "Second", **{argument: getattr(first, argument)})


def test_receivers_in_two_regions_or_accounts_can_share_an_endpoint_name():
    app = new_app()
    for number, env in enumerate([ENV, ENV | {"region": "us-east-1"}, {"account": "2" * 12}]):
        VotinovaReceiver(Stack(app, f"Stack{number}", env=env), "Polls", endpoint="polls")


def test_an_endpoint_that_is_its_stacks_name_differs_between_stacks():
    app = new_app()
    for name in ("Production", "Staging"):
        VotinovaReceiver(Stack(app, name), "Polls", endpoint=Aws.STACK_NAME)


def test_two_stacks_cant_share_the_domain_that_context_names():
    certificate = "arn:aws:acm:eu-central-1:111111111111:certificate/1"
    app = new_app(
        context={"votinova:domainName": "a.example.com", "votinova:certificateArn": certificate}
    )
    ReceiverStack(app, "Production")
    with pytest.raises(ConfigurationError, match="would share votinova:domainName"):
        ReceiverStack(app, "Staging")
