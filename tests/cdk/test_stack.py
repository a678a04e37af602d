import pytest
from aws_cdk import App, NestedStack, RemovalPolicy, Stack
from aws_cdk import aws_events as events
from aws_cdk import aws_logs as logs
from aws_cdk import aws_secretsmanager as secretsmanager

from tests.cdk.synth import (
    ENV,
    EVERY_SETTING,
    EXISTING,
    allowed,
    default_stack,
    flat,
    only,
    own_stack,
    resources,
    template,
)
from votinova_cdk import ConfigurationError, ReceiverStack, VotinovaReceiver
from votinova_receiver import rows
from votinova_receiver.settings import Settings

# Changing one of these gives users a new URL, an empty ledger or no secret.
API, TABLE = "WebhooksApiA28DB082", "WebhooksLedgerC4BF4E27"
SECRET, BUS = "WebhooksSecret2682328B", "WebhooksBus3D496B3D"


@pytest.mark.parametrize("settings", [{}, EVERY_SETTING], ids=["default", "every setting"])
def test_what_users_keep_has_pinned_ids_and_the_secret_no_value(settings):
    document = template(default_stack(**settings))
    kinds = ("ApiGatewayV2::Api", "DynamoDB::Table", "SecretsManager::Secret", "Events::EventBus")
    assert [name for kind in kinds for name in resources(document, kind)] == [
        API,
        TABLE,
        SECRET,
        BUS,
    ]
    assert only(document, "SecretsManager::Secret").keys() <= {"Description", "KmsKeyId"}


def test_only_the_table_and_the_secret_are_retained_and_neither_is_named(default):
    kept = {n: e for n, e in default["Resources"].items() if e.get("DeletionPolicy") == "Retain"}
    assert kept.keys() == {TABLE, SECRET}
    assert not any({"Name", "TableName"} & each["Properties"].keys() for each in kept.values())


def test_outputs(default):
    assert {name for name in default["Outputs"] if "Manifest" not in name} == {
        *("WebhookUrl", "EventBusName", "EventBusArn", "SecretArn", "TableName"),
        *("DashboardUrl", "AlarmTopicArn"),
    }
    assert flat(default["Outputs"]["WebhookUrl"]["Value"]) == f"<{API}>/webhooks/votinova"


def test_the_table_is_the_one_that_local_mode_makes(default):
    table, local = only(default, "DynamoDB::Table"), rows.table_definition("")
    for part in ("BillingMode", "KeySchema", "GlobalSecondaryIndexes"):
        assert table[part] == local[part]
    assert sorted(map(str, table["AttributeDefinitions"])) == sorted(
        map(str, local["AttributeDefinitions"])
    )
    assert table["TimeToLiveSpecification"] == {"AttributeName": "expires_at", "Enabled": True}
    assert table["PointInTimeRecoverySpecification"] == {"PointInTimeRecoveryEnabled": True}


def test_functions_route_and_logs(default):
    for function in resources(default, "Lambda::Function").values():
        assert (function["Runtime"], function["Architectures"]) == ("python3.13", ["arm64"])
        assert "ReservedConcurrentExecutions" not in function
        assert Settings.from_environment(function["Environment"]["Variables"]).retention_days == 30
    assert only(default, "ApiGatewayV2::Route")["RouteKey"] == "POST /webhooks/votinova"
    throttle = only(default, "ApiGatewayV2::Stage")["DefaultRouteSettings"]
    assert throttle == {"ThrottlingRateLimit": 200, "ThrottlingBurstLimit": 500}
    groups = resources(default, "Logs::LogGroup").values()
    assert [group["RetentionInDays"] for group in groups] == [30] * 4


def test_each_role_allows_only_what_its_function_calls(default):
    receiver, sweeper = (
        {
            action: arns
            for action, arns in allowed(only(default, "IAM::Policy", f"Webhooks{name}Role")).items()
            if not action.startswith("logs:")
        }
        for name in ("Receiver", "Sweeper")
    )
    table, bus = {f"<{TABLE}>"}, {f"<{BUS}>"}
    assert receiver == {
        "secretsmanager:GetSecretValue": {f"<{SECRET}>"},
        "dynamodb:GetItem": table,
        "dynamodb:PutItem": table,
        "dynamodb:UpdateItem": table,
        "events:PutEvents": bus,
    }
    assert sweeper == {
        "dynamodb:Query": {f"<{TABLE}>/index/open"},
        "dynamodb:GetItem": table,
        "dynamodb:UpdateItem": table,
        "events:DescribeEventBus": bus,
        "events:PutEvents": bus,
    }
    assert not any("ManagedPolicyArns" in role for role in resources(default, "IAM::Role").values())


def test_every_setting_reaches_its_resource():
    stack = default_stack(**EVERY_SETTING)
    document, key = template(stack), EVERY_SETTING["kmsKeyArn"]
    assert stack.stack_name == "Polls"
    variables = only(document, "Lambda::Function", "WebhooksReceiver")["Environment"]["Variables"]
    assert (variables["VOTINOVA_ENDPOINT"], variables["VOTINOVA_RETENTION_DAYS"]) == (
        "production",
        "90",
    )
    assert only(document, "SNS::Subscription")["Endpoint"] == "ops@example.com"
    assert only(document, "CloudWatch::Alarm", "WebhooksSilence")["EvaluationPeriods"] == 24
    assert (
        only(document, "ApiGatewayV2::Stage")["DefaultRouteSettings"]["ThrottlingRateLimit"] == 50
    )
    assert "Aliaslive" in flat(only(document, "ApiGatewayV2::Integration")["IntegrationUri"])
    concurrency = only(document, "Lambda::Alias")["ProvisionedConcurrencyConfig"]
    assert concurrency == {"ProvisionedConcurrentExecutions": 2}
    assert {document["Resources"][name]["DeletionPolicy"] for name in (TABLE, SECRET)} == {"Delete"}
    groups = resources(document, "Logs::LogGroup").values()
    assert {(group["RetentionInDays"], group["KmsKeyId"]) for group in groups} == {(7, key)}
    for kind in ("DynamoDB::Table", "SecretsManager::Secret", "Events::EventBus", "SNS::Topic"):
        assert key in str(only(document, kind))
    assert only(document, "Route53::RecordSet")["Name"] == "hooks.example.com."
    url = document["Outputs"]["WebhookUrl"]["Value"]
    assert url == "https://hooks.example.com/webhooks/votinova"


def test_existing_resources_are_used_and_a_missing_bus_stops_the_deploy_first():
    document = template(default_stack(**EXISTING))
    for kind in ("DynamoDB::Table", "SecretsManager::Secret", "Events::EventBus", "SNS::Topic"):
        assert resources(document, kind) == {}
    [rule] = (n for n, e in resources(document, "Events::Rule").items() if "EventBusName" in e)
    for name, function in resources(document, "Lambda::Function").items():
        settings = Settings.from_environment(function["Environment"]["Variables"])
        assert (settings.bus, settings.table) == ("shared", "old-ledger")
        assert settings.secret_arn == EXISTING["secretArn"]
        assert rule in document["Resources"][name]["DependsOn"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"retentionDays": "6"}, "retention_days must be a whole number from 7"),
        ({"retentionDays": "a week"}, "votinova:retentionDays must be a whole number"),
        ({"retentiondays": "30"}, "Did you mean votinova:retentionDays"),
        ({"throttleRate": "0"}, "throttle_rate"),
        ({"silenceHours": "169"}, "silence_hours"),
        ({"alarmEmail": "a@example.com,b@example.com"}, "one address"),
        ({"endpoint": 'a"b'}, "endpoint must be"),
        ({"logRetention": "30"}, "must be one of ONE_DAY"),
        ({"logRetention": "infinite"}, "other than INFINITE"),
        ({"removalPolicy": "snapshot"}, "other than SNAPSHOT"),
        ({"secretArn": "my-secret"}, "whole ARN"),
        ({"tableName": ""}, "a table's name"),
        ({"domainName": "hooks.example.com"}, "needs both"),
        (EVERY_SETTING | {"hostedZoneName": "ample.com"}, "not in the zone"),
    ],
)
def test_bad_settings_fail_at_synth(settings, message):
    with pytest.raises(ConfigurationError, match=message):
        default_stack(**settings)


def test_a_setting_without_its_prefix_isnt_ignored():
    with pytest.raises(ConfigurationError, match="votinova:tableName"):
        ReceiverStack(App(context={"tableName": "old"}), "Stack")


def test_bad_properties_fail_at_synth():
    stack = Stack(App(), "Shop", env=ENV)
    far = "arn:aws:events:us-east-1:111111111111:event-bus/far"
    bus = events.EventBus.from_event_bus_arn(stack, "Bus", far)
    secret = secretsmanager.Secret.from_secret_name_v2(stack, "Secret", "name")
    for number, (properties, message) in enumerate(
        [
            ({"bus": bus}, "bus must be in the stack's account and region"),
            ({"secret": secret}, "whole ARN"),
            ({"retention_days": 7.5}, "whole number"),
            ({"log_retention": 30}, "RetentionDays"),
            ({"removal_policy": "retain"}, "RemovalPolicy"),
        ]
    ):
        with pytest.raises(ConfigurationError, match=message):
            VotinovaReceiver(stack, f"Receiver{number}", **properties)


def test_two_receivers_share_a_stack_and_a_bus():
    stack, first = own_stack(log_retention=logs.RetentionDays.ONE_YEAR)
    second = VotinovaReceiver(stack, "Staging", bus=first.bus, removal_policy=RemovalPolicy.DESTROY)
    assert (first.endpoint, second.endpoint) == ("Shop-Polls", "Shop-Staging")
    names = [
        (each["Type"], flat(value))
        for each in template(stack)["Resources"].values()
        for key, value in each.get("Properties", {}).items()
        if key in ("Name", "AlarmName", "DashboardName", "PolicyName")
        or (key == "LogGroupName" and each["Type"] == "AWS::Logs::LogGroup")
    ]
    assert len(names) == len(set(names)) > 30


def test_a_nested_stack_and_long_ids_give_valid_names():
    nested = NestedStack(Stack(App(), "Shop"), "Inner")
    receiver = VotinovaReceiver(nested, "A very long id! " * 10)
    assert receiver.endpoint.startswith("Shop-Inner-A-very-long-id")
    assert len(receiver.endpoint) == 100
    rules = resources(template(nested), "Events::Rule").values()
    assert [len(rule["Name"]) for rule in rules if "Name" in rule] == [64]
