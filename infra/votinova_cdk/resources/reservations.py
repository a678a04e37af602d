"""Prevents two receivers from using the same ledger, secret or endpoint name.

Each receiver reserves a value by creating an SSM parameter with that value in its name. A second
receiver with the same value fails to deploy, because the parameter already exists.
"""

from typing import cast

from aws_cdk import Aws, CfnResource, Fn, Stack, Token
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_lambda as lambda_
from aws_cdk import aws_secretsmanager as secretsmanager
from aws_cdk import aws_ssm as ssm
from constructs import Construct

from ..validation import are_apart, require

_NOUNS = {"table": "ledger", "secret": "secret", "endpoint": "endpoint name"}


class Reservations(Construct):
    """Stops a second receiver from using this receiver's ledger, secret or endpoint name.

    Each of the three gets an SSM parameter that is named after it. A second receiver would try to
    create the same parameter, so its deploy would fail.
    """

    def __init__(
        self,
        receiver: Construct,
        endpoint: str,
        table: dynamodb.ITable,
        secret: secretsmanager.ISecret,
    ) -> None:
        values = {"table": table.table_name, "secret": secret.secret_arn, "endpoint": endpoint}
        # Aws.STACK_NAME is the same token in every stack. Use the real name, so that values from
        # two stacks can be compared.
        stack_name = Stack.of(receiver).stack_name
        values = {name: value.replace(Aws.STACK_NAME, stack_name) for name, value in values.items()}
        for other in receiver.node.root.node.find_all():
            if isinstance(other, Reservations):
                other._refuse_to_share(receiver, values)

        super().__init__(receiver, "OneReceiverPer")
        self._receiver = receiver
        self._values = values
        self._reserve("Ledger", "ledger", table.table_name)
        self._reserve("Secret", "secret", _name_for_ssm(secret.secret_arn))
        self._reserve("EndpointName", "endpoint-name", endpoint)

    def come_before(self, function: lambda_.Function) -> None:
        """Make CloudFormation create the SSM parameters before the function.

        If another receiver has the same ledger, the deploy then fails before the function can write
        to that ledger.
        """
        cast(CfnResource, function.node.default_child).node.add_dependency(self)

    def _reserve(self, id: str, kind: str, value: str) -> None:
        name = f"/votinova/one-receiver-per-{kind}/{value}"
        ssm.CfnParameter(self, id, name=name, type="String", value=Aws.STACK_NAME)

    def _refuse_to_share(self, newcomer: Construct, values: dict[str, str]) -> None:
        if are_apart(Stack.of(self), Stack.of(newcomer)):
            return
        shared = [argument for argument, value in values.items() if value == self._values[argument]]
        what = " and ".join(_describe(argument, values[argument]) for argument in shared)
        arguments = " and ".join(f"{argument}=" for argument in shared)
        require(
            not shared,
            f"The receivers {self._receiver.node.path} and {newcomer.node.path} would share "
            f"{what}, so one could overwrite the other's data or hide its alarms. Give each its "
            f"own {arguments}. If both read the value from CDK context, pass read_context=False to "
            "the ReceiverStack that should ignore the context. If the stacks go to different "
            "accounts or regions, sharing is harmless: pass env= to each stack to say so.",
        )


def _describe(argument: str, value: str) -> str:
    noun = _NOUNS[argument]
    return f"one {noun}" if Token.is_unresolved(value) else f"the {noun} {value}"


def _name_for_ssm(secret_arn: str) -> str:
    """Return the secret's name and random suffix, in a form that is valid in an SSM name."""
    name = Fn.select(6, Fn.split(":", secret_arn))
    # SSM forbids +, = and @ in a name, and restricts slashes.
    for character in "/+=@":
        name = Fn.join("_", Fn.split(character, name))
    return name
