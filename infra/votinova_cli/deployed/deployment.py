"""Finds a deployed receiver from its stack, and gives access to its resources."""

import os
import shlex
from dataclasses import dataclass
from functools import cached_property

from botocore.exceptions import ClientError
from botocore.session import Session

from votinova_receiver.aws import error_code
from votinova_receiver.bus.client import Bus
from votinova_receiver.ledger.deliveries import Ledger
from votinova_receiver.ledger.table import Table
from votinova_receiver.manifest import DEFAULT_STACK, OUTPUT_DESCRIPTION, Manifest
from votinova_receiver.settings import DAY
from votinova_receiver.signing_keys import read_key

from ..choices import COMMAND, StackChoice
from ..errors import UserError
from .clients import Clients
from .clock import AwsClock


@dataclass
class Deployment:
    aws: Clients
    stack: str
    account: str
    region: str
    manifest: Manifest
    now: AwsClock
    deployed_at: float
    choice: StackChoice

    @cached_property
    def ledger(self) -> Ledger:
        table = Table(self.aws.dynamodb, self.manifest.table)
        return Ledger(table, self.manifest.retention_days * DAY)

    @cached_property
    def bus(self) -> Bus:
        return Bus(self.aws.events, self.manifest.bus)

    @cached_property
    def caller(self) -> str:
        return str(self.aws.sts.get_caller_identity()["Arn"])

    @property
    def title(self) -> str:
        return f"Account {self.account}, region {self.region}, stack {self.stack}"

    def command(self, *words: str) -> str:
        """A command to paste, which goes to this same receiver."""
        chosen = ([f"--{name}", value] for name, value in self.choice._asdict().items() if value)
        return shlex.join([COMMAND, *words, *(word for each in chosen for word in each)])

    def require_bus(self) -> None:
        if self.bus.is_missing():
            raise UserError(
                f"The bus {self.manifest.bus} is gone, so events would vanish. Restore it."
            )

    def signing_key(self) -> str:
        key = read_key(self.aws.secretsmanager, self.manifest.secret_arn, "AWSCURRENT")
        if not key or not key.secret:
            raise UserError("The secret is not set. Store it with `votinova-receiver secret set`.")
        return key.secret


def find(choice: StackChoice) -> Deployment:
    session = Session(profile=choice.profile)
    # The AWS CLI and CDK read AWS_REGION, and botocore doesn't.
    if region := choice.region or os.environ.get("AWS_REGION"):
        session.set_config_variable("region", region)
    clock = AwsClock(session)
    name = choice.stack or DEFAULT_STACK
    aws = Clients(session)
    region = aws.cloudformation.meta.region_name
    try:
        [stack] = aws.cloudformation.describe_stacks(StackName=name)["Stacks"]
    except ClientError as error:
        if error_code(error) != "ValidationError":
            raise
        raise UserError(
            f"No stack named {name} in {region}. Pass --stack, --region or --profile, or deploy it."
        ) from None

    manifests = [
        Manifest.parse(output["OutputValue"])
        for output in stack.get("Outputs", ())
        if output.get("Description") == OUTPUT_DESCRIPTION
    ]
    if not manifests:
        raise UserError(
            f"The stack {name} ({stack['StackStatus']}) holds no receiver. Pass --stack with the "
            "one that does; a nested stack has a name of its own."
        )
    chosen = [manifest for manifest in manifests if choice.endpoint in (None, manifest.endpoint)]
    if len(chosen) != 1:
        names = ", ".join(sorted(manifest.endpoint for manifest in manifests))
        raise UserError(f"Pass --endpoint with one of the receivers in {name}: {names}.")
    account = stack["StackId"].split(":")[4]
    deployed_at = (stack.get("LastUpdatedTime") or stack["CreationTime"]).timestamp()
    return Deployment(
        aws, stack["StackName"], account, region, chosen[0], clock, deployed_at, choice
    )
