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
        vpcs: list[Any] = [each for each in everything if hasattr(each, "isolated_subnets")]
        with_endpoint = [
            stack.resolve(each.vpc_id)
            for each in everything
            if isinstance(each, ec2.CfnVPCEndpoint)
            and "dynamodb" in str(stack.resolve(each.service_name))
        ]
        # A function gets no public address, so a public subnet is as closed to it as an isolated.
        if any(
            stack.resolve(subnet.subnet_id) in used
            for vpc in vpcs
            if stack.resolve(vpc.vpc_id) not in with_endpoint
            for subnet in (*vpc.isolated_subnets, *vpc.public_subnets)
        ):
            Annotations.of(node).add_warning_v2(
                "votinova:noRouteToDynamoDB",
                "This function's subnets have no NAT gateway, and this app gives them no endpoint "
                "for DynamoDB, without which `once` fails on every event. Add one: "
                'vpc.add_gateway_endpoint("DynamoDB", '
                "service=ec2.GatewayVpcEndpointAwsService.DYNAMODB).",
            )
