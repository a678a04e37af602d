"""Warns about a consumer whose subnets have no way to DynamoDB, where `once` keeps its records."""

from typing import Any

import jsii
from aws_cdk import Annotations, Aspects, IAspect, Stack
from aws_cdk import aws_ec2 as ec2
from aws_cdk import aws_lambda as lambda_
from constructs import IConstruct


def warn_if_cut_off(function: lambda_.Function) -> None:
    if function.is_bound_to_vpc:  # an aspect, since the app may add an endpoint later on
        Aspects.of(function).add(_RouteCheck())


@jsii.implements(IAspect)
class _RouteCheck:
    def visit(self, node: IConstruct) -> None:
        if not isinstance(node, lambda_.CfnFunction):
            return
        stack, everything = Stack.of(node), node.node.root.node.find_all()
        used = stack.resolve(node.vpc_config)["subnetIds"]
        served = [
            table
            for each in everything
            if isinstance(each, ec2.CfnVPCEndpoint)
            and "dynamodb" in str(stack.resolve(each.service_name))
            for table in stack.resolve(each.route_table_ids) or ()
        ]
        if any(
            stack.resolve(subnet.subnet_id) in used
            and stack.resolve(subnet.route_table.route_table_id) not in served
            for each in everything
            for subnet in _without_nat(each)
        ):
            Annotations.of(node).add_warning_v2(
                "votinova:noRouteToDynamoDB",
                "This function's subnets have no NAT gateway, and this app gives them no gateway "
                "endpoint for DynamoDB, without which `once` fails on every event. Add one: "
                'vpc.add_gateway_endpoint("DynamoDB", '
                "service=ec2.GatewayVpcEndpointAwsService.DYNAMODB).",
            )


def _without_nat(vpc: Any) -> list[ec2.ISubnet]:
    if not hasattr(vpc, "isolated_subnets"):  # an imported VPC is no instance of its class
        return []
    unrouted = [
        each
        for each in vpc.private_subnets
        if isinstance(each, ec2.Subnet)
        and not any(isinstance(it, ec2.CfnRoute) for it in each.node.children)
    ]
    # A function gets no public address, so a public subnet is as closed to it as an isolated one.
    return [*vpc.isolated_subnets, *vpc.public_subnets, *unrouted]
