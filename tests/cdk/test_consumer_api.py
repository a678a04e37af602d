"""What `consumer_api=True` gives each kind of function."""

import pytest
from aws_cdk import Stack
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_ecr as ecr
from aws_cdk import aws_lambda as lambda_

from tests.support.synth import (
    ENV,
    allowed,
    function,
    only,
    own_stack,
    resources,
    template,
    warnings,
)
from votinova_cdk.resources import asset


def test_a_container_function_gets_all_but_the_layer():
    stack, receiver = own_stack()
    image = lambda_.DockerImageCode.from_ecr(ecr.Repository.from_repository_name(stack, "R", "r"))
    target = lambda_.DockerImageFunction(stack, "Function", code=image)
    receiver.subscribe("Work", events=["*"], target=target, consumer_api=True)
    document = template(stack)
    consumer = only(document, "Lambda::Function", "Function")
    assert ("Layers" in consumer, resources(document, "Lambda::LayerVersion")) == (False, {})
    assert "VOTINOVA_IDEMPOTENCY_TABLE" in consumer["Environment"]["Variables"]
    assert "dynamodb:PutItem" in allowed(only(document, "IAM::Policy", "FunctionServiceRole"))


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
