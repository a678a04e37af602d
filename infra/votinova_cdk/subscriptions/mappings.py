"""Tells a consumer which of its queues read a returned list of failed records."""

import jsii
from aws_cdk import IAspect, Stack
from aws_cdk import aws_lambda as lambda_
from constructs import IConstruct

from votinova_receiver.consumer.environment import REPORTING_VARIABLE


@jsii.implements(IAspect)
class ReportingQueues:
    """An aspect, since the app may add a mapping after it subscribes."""

    def visit(self, node: IConstruct) -> None:
        if not isinstance(node, lambda_.Function):
            return
        stack = Stack.of(node)
        everything = stack.node.find_all()
        aliases = [it for it in everything if isinstance(it, lambda_.Alias) and it.lambda_ is node]
        names = [stack.resolve(it.function_name) for it in aliases] + [
            stack.resolve(name) for name in (node.function_name, node.function_arn)
        ]
        queues = [
            each.event_source_arn
            for each in everything
            if isinstance(each, lambda_.CfnEventSourceMapping)
            and each.event_source_arn
            and stack.resolve(each.function_name) in names
            and "ReportBatchItemFailures" in (stack.resolve(each.function_response_types) or ())
        ]
        if queues:
            node.add_environment(REPORTING_VARIABLE, ",".join(queues))
