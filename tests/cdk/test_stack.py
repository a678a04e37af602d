import json
import re

import pytest
from aws_cdk import CfnParameter, NestedStack, RemovalPolicy, Stack
from aws_cdk import aws_certificatemanager as acm
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_events as events
from aws_cdk import aws_logs as logs
from aws_cdk import aws_secretsmanager as secretsmanager
from aws_cdk import aws_ssm as ssm

from tests.support.synth import (
    ENV,
    EVERY_SETTING,
    EXISTING,
    FLAGS,
    allowed,
    default_stack,
    default_template,
    flat,
    new_app,
    only,
    own_stack,
    resources,
    template,
)
from votinova_cdk import ConfigurationError, CustomDomain, ReceiverStack, VotinovaReceiver
from votinova_cli.local.cloud import table_definition
from votinova_receiver.settings import Settings

API, TABLE = "WebhooksApiA28DB082", "WebhooksLedgerC4BF4E27"
SECRET, BUS = "WebhooksSecret2682328B", "WebhooksBus3D496B3D"
FAR_TABLE = "arn:aws:dynamodb:us-east-1:111111111111:table/far"


@pytest.mark.parametrize("settings", [{}, EVERY_SETTING], ids=["default", "every setting"])
def test_no_deploy_writes_the_secrets_value(settings):
    document = default_template(**settings)
    assert only(document, "SecretsManager::Secret").keys() <= {"Description", "KmsKeyId"}


def test_only_the_table_and_the_secret_are_retained_and_neither_is_named(default):
    kept = {
        n: e for n, e in default["Resources"].items() if "Retain" in e.get("DeletionPolicy", "")
    }
    assert kept.keys() == {TABLE, SECRET}
    assert not any({"Name", "TableName"} & each["Properties"].keys() for each in kept.values())


@pytest.mark.parametrize("settings", [{}, {"removalPolicy": "retain"}])
def test_a_first_deploy_that_fails_leaves_nothing(settings):
    document = default_template(**settings)
    for name in (TABLE, SECRET):
        kept = document["Resources"][name]
        assert kept["DeletionPolicy"] == "RetainExceptOnCreate"
        assert kept["UpdateReplacePolicy"] == "Retain"


def test_the_stack_has_exactly_the_expected_outputs_and_the_webhooks_url(default):
    assert {name for name in default["Outputs"] if not re.search("Manifest|Exports", name)} == {
        *("WebhookUrl", "EventBusName", "EventBusArn", "SecretArn", "TableName"),
        *("DashboardUrl", "AlarmTopicArn", "ReceiverName"),
    }
    assert flat(default["Outputs"]["WebhookUrl"]["Value"]) == f"<{API}>/webhooks/votinova"


def test_the_table_is_the_one_that_local_mode_makes(default):
    table, local = only(default, "DynamoDB::Table"), table_definition("")
    for part in ("BillingMode", "KeySchema", "GlobalSecondaryIndexes"):
        assert table[part] == local[part]
    assert sorted(map(str, table["AttributeDefinitions"])) == sorted(
        map(str, local["AttributeDefinitions"])
    )
    assert table["TimeToLiveSpecification"] == {"AttributeName": "expires_at", "Enabled": True}
    assert table["PointInTimeRecoverySpecification"] == {"PointInTimeRecoveryEnabled": True}


def test_the_defaults_set_retention_and_throttling_and_reserve_no_concurrency(default):
    for function in resources(default, "Lambda::Function").values():
        assert "ReservedConcurrentExecutions" not in function
        assert Settings.from_environment(function["Environment"]["Variables"]).retention_days == 30
    throttle = only(default, "ApiGatewayV2::Stage")["DefaultRouteSettings"]
    assert throttle == {"ThrottlingRateLimit": 200, "ThrottlingBurstLimit": 500}
    groups = resources(default, "Logs::LogGroup").values()
    assert [group["RetentionInDays"] for group in groups] == [30] * 4


def test_every_path_leads_to_the_receiver_which_the_gateway_may_invoke(default):
    routes = resources(default, "ApiGatewayV2::Route").values()
    [integration] = resources(default, "ApiGatewayV2::Integration")
    assert {route["RouteKey"]: flat(route["Target"]) for route in routes} == {
        "POST /webhooks/votinova": f"integrations/<{integration}>",
        "$default": f"integrations/<{integration}>",
    }
    permissions = resources(default, "Lambda::Permission").values()
    assert any(flat(each["SourceArn"]).endswith(f"<{API}>/*/*") for each in permissions)


def test_the_sweeper_may_delete_nothing_but_tasks(default):
    policy = only(default, "IAM::Policy", "WebhooksSweeperRole")
    statements = policy["PolicyDocument"]["Statement"]
    [deleting] = (each for each in statements if "dynamodb:DeleteItem" in each["Action"])
    assert deleting["Condition"] == {
        "ForAllValues:StringLike": {"dynamodb:LeadingKeys": ["task#*"]}
    }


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

    def arn(service, resource):
        return f"arn:<AWS::Partition>:{service}:<AWS::Region>:<AWS::AccountId>:{resource}"

    receipts = {arn("dynamodb", "table/*VotinovaIdempotency*")}
    assert sweeper == {
        "dynamodb:Query": {
            f"<{TABLE}>",
            *(f"<{TABLE}>/index/{it}" for it in ("open", "by_time", "by_session")),
        },
        "dynamodb:BatchGetItem": receipts | table,
        "dynamodb:DeleteItem": table,
        "dynamodb:DescribeTable": receipts,
        "ssm:GetParametersByPath": {
            arn("ssm", "parameter/votinova/VotinovaReceiver-Webhooks/consumers")
        },
        "events:ListRules": {"*"},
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
    document = default_template(**EXISTING)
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
        ({"retentionDays": "6"}, "retention_days .*from 7"),
        ({"retentionDays": "a week"}, "votinova:retentionDays .*whole number"),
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
        ReceiverStack(new_app(context={"tableName": "old"}), "Stack")


def test_bad_properties_fail_at_synth():
    stack = Stack(new_app(), "Shop", env=ENV)
    far = "arn:aws:events:us-east-1:111111111111:event-bus/far"
    bus = events.EventBus.from_event_bus_arn(stack, "Bus", far)
    secret = secretsmanager.Secret.from_secret_name_v2(stack, "Secret", "name")
    number = CfnParameter(stack, "Number", type="Number").value_as_number
    for position, (properties, message) in enumerate(
        [
            ({"bus": bus}, "bus .*account and region"),
            ({"table": dynamodb.Table.from_table_arn(stack, "Far", FAR_TABLE)}, "table must be in"),
            ({"table": "name"}, r"table must be .*Table.from_table_name"),
            ({"bus": "name"}, r"bus must be .*EventBus.from_event_bus_name"),
            ({"secret": "arn"}, r"secret must be .*Secret.from_secret_complete_arn"),
            ({"alarm_topic": bus}, r"alarm_topic must be .*Topic.from_topic_arn"),
            ({"encryption_key": ""}, r"encryption_key must be .*Key.from_key_arn"),
            ({"domain": "hooks.example.com"}, "domain must be a CustomDomain"),
            ({"domain": CustomDomain(name="a.example.com", certificate="arn")}, "from_certificate"),
            ({"removal_policy": []}, "RemovalPolicy"),
            ({"silence_hours": number}, "silence_hours .*at synth"),
            ({"provisioned_concurrency": number}, "provisioned_concurrency .*at synth"),
            ({"secret": secret}, "whole ARN"),
            ({"retention_days": 7.5}, "whole number"),
            ({"log_retention": 30}, "RetentionDays"),
            ({"removal_policy": "retain"}, "RemovalPolicy"),
        ]
    ):
        with pytest.raises(ConfigurationError, match=message):
            VotinovaReceiver(stack, f"Receiver{position}", **properties)


def test_a_stack_without_a_region_checks_an_imported_arn_before_it_deploys():
    stack = Stack(new_app(), "Shop")
    VotinovaReceiver(stack, "Polls", table=dynamodb.Table.from_table_arn(stack, "Far", FAR_TABLE))
    rules = template(stack)["Rules"].values()
    asserted = [each["Assert"] for rule in rules for each in rule["Assertions"]]
    assert {"Fn::Equals": [{"Ref": "AWS::Region"}, "us-east-1"]} in asserted
    assert {"Fn::Equals": [{"Ref": "AWS::AccountId"}, "111111111111"]} in asserted


def test_a_value_that_is_only_passed_on_may_be_a_token():
    stack = Stack(new_app(), "Shop", env=ENV)
    rate, name, host = (CfnParameter(stack, each) for each in ("Rate", "Name", "Host"))
    rate.type = "Number"
    certificate = acm.Certificate.from_certificate_arn(stack, "C", EVERY_SETTING["certificateArn"])
    receiver = VotinovaReceiver(
        stack,
        "Polls",
        endpoint=name.value_as_string,
        alarm_email=ssm.StringParameter.value_for_string_parameter(stack, "/ops/email"),
        throttle_rate=rate.value_as_number,
        throttle_burst=rate.value_as_number,
        domain=CustomDomain(name=host.value_as_string, certificate=certificate),
    )
    with pytest.raises(ConfigurationError, match="must be known at synth"):
        receiver.subscribe("S", new_events=[name.value_as_string], target=receiver.bus)
    document = template(stack)
    assert "opsemail" in flat(only(document, "SNS::Subscription")["Endpoint"])
    throttle = only(document, "ApiGatewayV2::Stage")["DefaultRouteSettings"]
    assert [flat(each) for each in throttle.values()] == ["<Rate>"] * 2
    [manifest] = (flat(e["Value"]) for n, e in document["Outputs"].items() if "Manifest" in n)
    assert json.loads(manifest)["endpoint"] == "<Name>"
    assert json.loads(manifest)["url"] == "https://<Host>/webhooks/votinova"
    assert "Token[" not in json.dumps(document)


@pytest.mark.parametrize(
    ("region", "console"),
    [
        ("cn-north-1", "console.amazonaws.cn"),
        ("us-gov-west-1", "console.amazonaws-us-gov.com"),
        ("eu-west-1", "console.aws.amazon.com"),
    ],
)
def test_nothing_assumes_the_commercial_partition(default, region, console):
    stack = ReceiverStack(new_app(context=FLAGS), "Polls", env=ENV | {"region": region})
    url = flat(template(stack)["Outputs"]["DashboardUrl"]["Value"])
    assert url.startswith(f"https://{console}/cloudwatch/home?region={region}")
    assert console in json.dumps(default["Outputs"]["DashboardUrl"])
    assert "arn:aws:" not in json.dumps(default)
    assert "@aws-cdk/core:target-partitions" not in FLAGS


def test_the_access_log_is_named_as_api_gateway_documents_it(default):
    arn = flat(only(default, "ApiGatewayV2::Stage")["AccessLogSettings"]["DestinationArn"])
    assert re.fullmatch(r"arn:.*:log-group:<WebhooksAccessLog\w+>", arn)


def test_two_receivers_share_a_stack_and_a_bus():
    stack, first = own_stack(log_retention=logs.RetentionDays.ONE_YEAR)
    second = VotinovaReceiver(stack, "Staging", bus=first.bus, removal_policy=RemovalPolicy.DESTROY)
    assert (first.endpoint, second.endpoint) == ("Shop-Polls", "Shop-Staging")
    names = [
        (each["Type"], str(value))
        for each in template(stack)["Resources"].values()
        for key, value in each.get("Properties", {}).items()
        if key in ("Name", "AlarmName", "DashboardName", "PolicyName")
        or (key == "LogGroupName" and each["Type"] == "AWS::Logs::LogGroup")
    ]
    assert len(names) == len(set(names)) > 30


def test_a_nested_stack_and_long_ids_give_valid_names():
    nested = NestedStack(Stack(new_app(), "Shop"), "Inner")
    receiver = VotinovaReceiver(nested, "A very long id! " * 10)
    assert receiver.endpoint.startswith("Shop-Inner-A-very-long-id")
    assert len(receiver.endpoint) == 100
    rules = resources(template(nested), "Events::Rule").values()
    assert [len(rule["Name"]) for rule in rules if "Name" in rule] == [64]


def test_no_function_is_larger_than_a_new_account_allows_unless_asked(default):
    def sizes(document):
        return [each["MemorySize"] for each in resources(document, "Lambda::Function").values()]

    assert sizes(default) == [512, 512]
    assert sizes(default_template(memorySize="1769")) == [1769, 512]
    with pytest.raises(ConfigurationError, match=r"memory_size .*from 128"):
        own_stack(memory_size=64)


def test_the_stack_takes_the_constructs_properties_which_win_over_context():
    app = new_app(context={"votinova:retentionDays": 60, "votinova:memorySize": 256})
    stacks = [
        ReceiverStack(app, "VotinovaReceiver"),
        ReceiverStack(app, "Staging", retention_days=7, termination_protection=True),
    ]
    documents = list(map(template, stacks))
    functions = [only(each, "Lambda::Function", "WebhooksReceiver") for each in documents]
    assert [
        (each["MemorySize"], each["Environment"]["Variables"]["VOTINOVA_RETENTION_DAYS"])
        for each in functions
    ] == [(256, "60"), (256, "7")]
    assert stacks[1].termination_protection
    one, other = (
        {
            flat(value)
            for each in document["Resources"].values()
            if each["Type"] != "AWS::SSM::Parameter"  # named after each stack's own resources
            for key, value in each.get("Properties", {}).items()
            if key in ("Name", "AlarmName", "DashboardName") or "/aws/" in str(value)[:5]
        }
        for document in documents
    )
    assert (len(one) > 10, one & other) == (True, set())


@pytest.mark.parametrize("key", ["stackName", "endpoint", "tableName", "secretArn"])
def test_two_stacks_never_share_what_context_names_for_one(key):
    app = new_app(context={f"votinova:{key}": (EVERY_SETTING | EXISTING)[key]})
    ReceiverStack(app, "VotinovaReceiver", env=ENV)
    own = ReceiverStack(app, "Own", read_context=False)
    assert (own.stack_name, own.receiver.endpoint) == ("Own", "Own-Webhooks")
    assert isinstance(own.receiver.table, dynamodb.Table)
    with pytest.raises(ConfigurationError, match=r"would share .* read_context=False"):
        ReceiverStack(app, "Staging", retention_days=7)


def test_two_stacks_cant_have_one_name_or_one_endpoint():
    app = new_app(context={"votinova:busName": "shared"})
    ReceiverStack(app, "A", endpoint="e")
    ReceiverStack(app, "OnTheSameBus")
    with pytest.raises(ConfigurationError, match="the endpoint name e"):
        ReceiverStack(app, "B", endpoint="e", read_context=False)
    with pytest.raises(ConfigurationError, match="the name A"):
        ReceiverStack(app, "C", stack_name="A", read_context=False)


def test_stacks_in_two_regions_can_share_a_name():
    app = new_app(context={"votinova:stackName": "Polls"})
    stacks = [ReceiverStack(app, it, env={"region": it}) for it in ("eu-west-1", "us-east-1")]
    assert [each.stack_name for each in stacks] == ["Polls", "Polls"]
