"""What `consumer_api=True` gives each kind of function."""

import json
import re

import pytest
from aws_cdk import Aws, Duration, RemovalPolicy, Stack, Token
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_ecr as ecr
from aws_cdk import aws_events as events
from aws_cdk import aws_events_targets as cdk_targets
from aws_cdk import aws_iam as iam
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_lambda_event_sources as sources
from aws_cdk import aws_logs as logs
from aws_cdk import aws_sns as sns
from aws_cdk import aws_sqs as sqs
from aws_cdk import aws_stepfunctions as sfn

from tests.support.synth import (
    ENV,
    allowed,
    consumer_parameters,
    flat,
    function,
    granted,
    new_app,
    only,
    only_consumer_parameter,
    own_stack,
    resources,
    rule_of,
    template,
    warnings,
)
from tests.support.targets import AUTHORIZATION, URL
from votinova_cdk import ConfigurationError, HttpsEndpoint, VotinovaReceiver
from votinova_cdk.resources import asset


def test_a_consumer_may_do_only_what_once_does():
    stack, receiver = own_stack()
    receiver.subscribe("Work", events=["*"], target=function(stack), consumer_api=True)
    actions = allowed(only(template(stack), "IAM::Policy", "FunctionServiceRole"))
    on_its_table = {action for action in actions if action.startswith("dynamodb:")}
    assert on_its_table == {"dynamodb:GetItem", "dynamodb:PutItem", "dynamodb:Scan"}


def test_a_container_function_gets_the_consumer_api_without_the_layer():
    stack, receiver = own_stack()
    image = lambda_.DockerImageCode.from_ecr(ecr.Repository.from_repository_name(stack, "R", "r"))
    target = lambda_.DockerImageFunction(stack, "Function", code=image)
    receiver.subscribe("Work", events=["*"], target=target, consumer_api=True)
    document = template(stack)
    consumer = only(document, "Lambda::Function", "Function")
    assert ("Layers" in consumer, resources(document, "Lambda::LayerVersion")) == (False, {})
    assert "VOTINOVA_IDEMPOTENCY_TABLE" in consumer["Environment"]["Variables"]
    assert "dynamodb:PutItem" in allowed(only(document, "IAM::Policy", "FunctionServiceRole"))
    assert json.loads(flat(only_consumer_parameter(document)["Value"]))["written_by"] == "once"


def test_an_alias_gets_a_new_version_when_this_package_changes(monkeypatch):
    def version(digest):
        monkeypatch.setattr(asset, "_build", lambda: (root, digest))
        stack, receiver = own_stack()
        worker = function(stack)
        receiver.subscribe("Work", events=["*"], target=worker.add_alias("live")).add_consumer_api(
            worker
        )
        return list(resources(template(stack), "Lambda::Version"))

    root, _ = asset._build()
    assert version("one") == version("one") != version("two")


def new_vpc(stack, **more):
    kinds = ("PUBLIC", "PRIVATE_WITH_EGRESS", "PRIVATE_ISOLATED")
    subnets = [{"name": kind, "subnetType": ec2.SubnetType[kind]} for kind in kinds]
    return ec2.Vpc(stack, "Vpc", max_azs=1, subnet_configuration=subnets, **more)


def imported_vpc(stack):
    return ec2.Vpc.from_vpc_attributes(
        stack,
        "Vpc",
        vpc_id="vpc-1",
        availability_zones=["a"],
        isolated_subnet_ids=["subnet-1"],
        isolated_subnet_route_table_ids=["rtb-1"],
    )


@pytest.mark.parametrize(
    ("make_vpc", "kind", "endpoint", "warned"),
    [
        (new_vpc, "PRIVATE_ISOLATED", None, True),
        (new_vpc, "PRIVATE_ISOLATED", "S3", True),
        (new_vpc, "PRIVATE_ISOLATED", "DYNAMODB", False),
        (new_vpc, "PUBLIC", None, True),
        (new_vpc, "PRIVATE_WITH_EGRESS", None, False),
        (lambda stack: new_vpc(stack, nat_gateways=0), "PRIVATE_WITH_EGRESS", None, True),
        (new_vpc, "PUBLIC", "DYNAMODB", True),
        (imported_vpc, "PRIVATE_ISOLATED", None, True),
    ],
)
@pytest.mark.slow
def test_a_subnet_with_no_route_to_dynamodb_gets_a_warning(make_vpc, kind, endpoint, warned):
    stack, receiver = own_stack()
    vpc = make_vpc(Stack(stack.node.root, "Network", env=ENV))
    subnets = ec2.SubnetSelection(subnet_type=ec2.SubnetType[kind])
    worker = function(stack, vpc=vpc, vpc_subnets=subnets, allow_public_subnet=True)
    receiver.subscribe("Work", events=["*"], target=worker, consumer_api=True)
    if endpoint:
        service = getattr(ec2.GatewayVpcEndpointAwsService, endpoint)
        vpc.add_gateway_endpoint("It", service=service, subnets=[{"subnets": vpc.isolated_subnets}])
    assert any("add_gateway_endpoint" in each for each in warnings(stack)) == warned


def test_a_function_learns_which_of_its_queues_read_a_list_of_failures():
    stack, receiver = own_stack()
    worker, other = function(stack), function(stack, "Other")
    receiver.subscribe("Work", events=["*"], target=sqs.Queue(stack, "Q")).add_consumer_api(worker)
    for name, target, reports in (
        ("Reports", worker, True),
        ("Silent", worker, False),
        ("Alias", worker.add_alias("live"), True),
        ("Others", other, True),
    ):
        source = sources.SqsEventSource(sqs.Queue(stack, name), report_batch_item_failures=reports)
        target.add_event_source(source)
    variables = only(template(stack), "Lambda::Function", "Function")["Environment"]["Variables"]
    assert sorted(re.findall(r"<([A-Z][a-z]+)", flat(variables["VOTINOVA_REPORTING_QUEUES"]))) == [
        "Alias",
        "Reports",
    ]
    assert variables["VOTINOVA_CONSUMER"] == variables["VOTINOVA_IDEMPOTENCY_TABLE"]


def test_the_consumer_api_needs_to_know_the_retention():
    stack, receiver = own_stack(retention_days=Token.as_number(Aws.ACCOUNT_ID))
    with pytest.raises(ConfigurationError, match=r"retention_days .*at synth"):
        receiver.subscribe("Work", events=["*"], target=function(stack), consumer_api=True)


def consumer_alarms(stack):
    alarms = resources(template(stack), "CloudWatch::Alarm").values()
    return [each for each in alarms if "/ConsumerFailing/" in each["AlarmName"]]


def test_a_worker_behind_a_queue_gets_an_alarm_on_its_errors():
    stack, receiver = own_stack()
    workers = Stack(stack.node.root, "Workers", env=ENV)
    receiver.subscribe("Direct", events=["*"], target=function(stack), consumer_api=True)
    work = receiver.subscribe("Work", events=["*"], target=sqs.Queue(stack, "Queue"))
    work.add_consumer_api(function(workers))
    [alarm] = consumer_alarms(workers)
    assert (alarm["MetricName"], alarm["Period"], alarm["DatapointsToAlarm"]) == ("Errors", 60, 1)
    assert flat(alarm["Dimensions"][0]["Value"]).startswith("<Function")
    assert "AlarmTopic" in flat(alarm["AlarmActions"][0])
    assert alarm["AlarmName"] in flat(
        only(template(stack), "CloudWatch::Dashboard")["DashboardBody"]
    )
    assert (consumer_alarms(stack), stack.dependencies) == ([], [])


def test_a_backend_that_fails_every_request_gets_an_alarm_within_half_an_hour():
    stack, receiver = own_stack()
    receiver.subscribe("Work", events=["*"], target=HttpsEndpoint(URL, authorization=AUTHORIZATION))
    [alarm] = consumer_alarms(stack)
    stats = [each["MetricStat"] for each in alarm["Metrics"] if "MetricStat" in each]
    assert {each["Metric"]["MetricName"] for each in stats} == {
        "RetryInvocationAttempts",
        "SuccessfulInvocationAttempts",
    }
    assert [each["Name"] for each in stats[0]["Metric"]["Dimensions"]] == [
        "EventBusName",
        "RuleName",
    ]
    assert stats[0]["Period"] * alarm["EvaluationPeriods"] <= 1800


@pytest.mark.parametrize(
    ("removal", "policy"), [("RETAIN", "RetainExceptOnCreate"), ("DESTROY", "Delete")]
)
def test_the_table_is_kept_and_backed_up_like_the_ledger(removal, policy):
    stack, receiver = own_stack(removal_policy=RemovalPolicy[removal])
    receiver.subscribe("Work", events=["*"], target=function(stack), consumer_api=True)
    tables = [it for it in template(stack)["Resources"].values() if it["Type"].endswith(":Table")]
    assert [each["DeletionPolicy"] for each in tables] == [policy] * 2
    assert all("PointInTimeRecoverySpecification" in each["Properties"] for each in tables)


def test_a_function_that_has_moved_takes_its_table_along_and_stays_tracked():
    stack, receiver = own_stack()
    receiver.grant_read(iam.User(stack, "Before"))
    table = dynamodb.Table.from_table_name(stack, "Old", "old-receipts")
    receiver.subscribe("Work", events=["*"], target=function(stack), consumer_api=table)
    receiver.grant_read(iam.User(stack, "After"))
    document = template(stack)
    variables = only(document, "Lambda::Function", "Function")["Environment"]["Variables"]
    assert (
        variables["VOTINOVA_IDEMPOTENCY_TABLE"] == variables["VOTINOVA_CONSUMER"] == "old-receipts"
    )
    assert "old-receipts" in flat(only_consumer_parameter(document)["Value"])
    assert len(resources(document, "DynamoDB::Table")) == 1
    for user in ("Before", "After"):
        assert "table/old-receipts" in str(granted(document, user)["dynamodb:BatchGetItem"])


def test_two_functions_cant_have_one_table():
    stack, receiver = own_stack()
    made = receiver.subscribe("A", events=["*"], target=function(stack), consumer_api=True)
    work = receiver.subscribe("B", events=["*"], target=sqs.Queue(stack, "Queue"))
    first, again = (dynamodb.Table.from_table_name(stack, id, "old") for id in "XY")
    work.add_consumer_api(worker := function(stack, "Worker"), first)
    for name, table in (("Second", again), ("Third", made.idempotency_table)):
        with pytest.raises(ConfigurationError, match="has that table already"):
            work.add_consumer_api(function(stack, name), table)
    key = {"name": "id", "type": dynamodb.AttributeType.STRING}
    named = dynamodb.TableV2(stack, "Named", partition_key=key, table_name="old")
    with pytest.raises(ConfigurationError, match="has that table already"):
        work.add_consumer_api(function(stack, "Fifth"), named)
    wrong = dynamodb.Table(stack, "Wrong", partition_key=key | {"name": "pk"})
    with pytest.raises(ConfigurationError, match="string key `id`"):
        work.add_consumer_api(function(stack, "Sixth"), wrong)
    with pytest.raises(ConfigurationError, match="already has a table"):
        work.add_consumer_api(worker, made.idempotency_table)
    with pytest.raises(ConfigurationError, match="from_table_name"):
        work.add_consumer_api(function(stack, "Fourth"), "old")


@pytest.mark.parametrize("wrap", [lambda it: it, cdk_targets.SfnStateMachine])
def test_a_function_cant_speak_for_a_state_machine(wrap):
    stack, receiver = own_stack()
    machine = sfn.StateMachine.from_state_machine_name(stack, "Machine", "work")
    work = receiver.subscribe("Work", events=["*"], target=wrap(machine))
    with pytest.raises(ConfigurationError, match="whole workflow"):
        work.add_consumer_api(function(stack))


def test_a_deadline_is_declared_with_the_receipts_and_needs_them():
    stack, receiver = own_stack()
    queue, half_hour = sqs.Queue(stack, "Queue"), Duration.minutes(30)
    for wrong in (Duration.seconds(59), Duration.hours(25), 30):
        with pytest.raises(ConfigurationError, match="deadline"):
            receiver.subscribe(f"Wrong{id(wrong)}", events=["*"], target=queue, deadline=wrong)
    stack, receiver = own_stack()
    work = receiver.subscribe(
        "Work", events=["*"], target=sqs.Queue(stack, "Q"), deadline=half_hour
    )
    assert "needs receipts" in str(work.node.validate())
    work.add_consumer_api(function(stack))
    assert '"deadline": 1800' in flat(only_consumer_parameter(template(stack))["Value"])


def test_a_consumers_stack_has_its_saved_query_and_lets_the_audit_read_a_table_of_its_own():
    stack, receiver = own_stack()
    other = Stack(stack.node.root, "Workers", env=ENV)
    table = dynamodb.Table(
        other, "Mine", partition_key={"name": "id", "type": dynamodb.AttributeType.STRING}
    )
    logged = function(other, "Logged", log_group=logs.LogGroup(other, "Log"))
    receiver.subscribe("A", events=["*"], target=function(other), consumer_api=table)
    receiver.subscribe("B", events=["*"], target=logged, consumer_api=True)
    document = template(other)
    queries = resources(document, "Logs::QueryDefinition").values()
    groups = [[flat(each) for each in it["LogGroupNames"]] for it in queries]
    assert sorted(re.sub(r"[0-9A-F]{8}", "", it[-1]) for it in groups) == [
        "/aws/lambda/<Function>",
        "<Log>",
    ]
    assert ("SweeperLog" in groups[0][1], stack.dependencies) == (True, [])
    policy = only(document, "IAM::Policy", "FunctionVotinovaAudit")
    assert (
        "SweeperRole" in flat(policy["Roles"][0]),
        "dynamodb:BatchGetItem" in allowed(policy),
    ) == (True, True)


def test_the_saved_query_adds_no_stack_dependency_and_another_regions_consumer_gets_no_deadline():
    own = Stack(new_app(), "App", env=ENV)
    given = {"bus": events.EventBus(own, "Bus"), "alarm_topic": sns.Topic(own, "Topic")}
    receiver = VotinovaReceiver(Stack(own.node.root, "Shop", env=ENV), "Polls", **given)
    receiver.subscribe("Work", events=["*"], target=function(own), consumer_api=True)
    assert len(only(template(own), "Logs::QueryDefinition")["LogGroupNames"]) == 2

    stack, receiver = own_stack()
    far = function(Stack(stack.node.root, "Far", env=ENV | {"region": "us-east-1"}))
    queue, minute = sqs.Queue(stack, "Queue"), Duration.minutes(1)
    with pytest.raises(ConfigurationError, match="can't see a consumer"):
        receiver.subscribe("Far", events=["*"], target=queue, deadline=minute).add_consumer_api(far)


def test_a_function_in_any_runtime_and_a_role_get_a_table_and_no_layer():
    stack, receiver = own_stack()
    node = function(stack, runtime=lambda_.Runtime.NODEJS_22_X)
    receiver.subscribe("Node", events=["*"], target=node, consumer_api=True)
    backend = receiver.subscribe(
        "Ecs", events=["*"], target=HttpsEndpoint(URL, authorization=AUTHORIZATION)
    )
    backend.add_consumer_api(iam.Role.from_role_name(stack, "Task", "task"))
    document = template(stack)
    assert resources(document, "Lambda::LayerVersion") == {}
    assert "VOTINOVA_IDEMPOTENCY_TABLE" in str(only(document, "Lambda::Function", "Function"))
    [table] = allowed(only(document, "IAM::Policy", "Task"))["dynamodb:PutItem"]
    declared = [json.loads(flat(it["Value"])) for it in consumer_parameters(document).values()]
    assert "VotinovaIdempotency" in table  # as the grants and the audit expect
    assert {"table": table, "function": "task"}.items() <= declared[-1].items()
    assert [it["written_by"] for it in declared] == ["hand", "hand"]


def test_services_that_share_a_role_dont_share_receipts():
    stack, receiver = own_stack()
    shared = iam.Role.from_role_name(stack, "Task", "task")
    for name in ("Mail", "Bill"):
        receiver.subscribe(name, events=["*"], target=sqs.Queue(stack, name)).add_consumer_api(
            shared
        )
    assert (
        sum("VotinovaIdempotency" in it for it in resources(template(stack), "DynamoDB::Table"))
        == 2
    )


def test_a_python_function_can_declare_that_its_own_code_writes_the_receipts():
    stack, receiver = own_stack()
    target = function(stack)
    receiver.subscribe("A", events=["*"], target=target, consumer_api=True, written_by="hand")
    behind = receiver.subscribe("B", events=["*"], target=sqs.Queue(stack, "Queue"))
    behind.add_consumer_api(function(stack, "Worker"), written_by="hand")
    declared = consumer_parameters(template(stack)).values()
    assert [json.loads(flat(it["Value"]))["written_by"] for it in declared] == ["hand", "hand"]
    for name, more in (
        ("C", {"written_by": "hand"}),
        ("D", {"written_by": "me", "consumer_api": True}),
    ):
        with pytest.raises(ConfigurationError, match="written_by"):
            receiver.subscribe(name, events=["*"], target=target, **more)


def test_a_consumer_is_declared_only_once_its_rule_delivers():
    stack, receiver = own_stack()
    receiver.subscribe("Work", events=["*"], target=function(stack), consumer_api=True)
    document = template(stack)
    [parameter] = consumer_parameters(document)
    assert rule_of(document, "Work")[0] in document["Resources"][parameter]["DependsOn"]


@pytest.mark.parametrize(("written_by", "alarms"), [("once", 1), ("nobody", 0)])
def test_a_subscription_that_owes_receipts_has_one_overdue_alarm_in_its_stack(written_by, alarms):
    stack, receiver = own_stack()
    other = Stack(stack.node.root, "Consumers", env=ENV)
    subscription = receiver.subscribe("Work", events=["*"], target=sqs.Queue(other, "Queue"))
    for name in ("First", "Second"):
        subscription.add_consumer_api(function(other, name), written_by=written_by)
    names = [it["AlarmName"] for it in resources(template(other), "CloudWatch::Alarm").values()]
    assert sum(name.startswith("Shop-Polls/WorkOverdue/Work/") for name in names) == alarms


@pytest.mark.parametrize("id", ["Worker", "W" * 240], ids=["short id", "long id"])
def test_a_function_that_moves_and_keeps_its_id_gets_a_saved_query_of_another_name(id):
    def query_name(home):
        stack, receiver = own_stack()
        consumers = Stack(stack.node.root, home, env=ENV)
        receiver.subscribe("Work", events=["*"], target=function(consumers, id), consumer_api=True)
        return only(template(consumers), "Logs::QueryDefinition")["Name"]

    before = query_name("Old")
    assert before.startswith("Shop-Polls/Story of a delivery to Work in W")
    assert len(before) <= 255
    assert before != query_name("New")
