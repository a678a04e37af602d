"""Finds a deployed receiver from its stack, and gives access to its resources."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from botocore.exceptions import ClientError
from botocore.session import Session

from votinova_receiver import aws
from votinova_receiver.bus.client import Bus
from votinova_receiver.ledger.deliveries import Ledger
from votinova_receiver.ledger.table import Table
from votinova_receiver.manifest import DEFAULT_STACK, OUTPUT_DESCRIPTION, Manifest
from votinova_receiver.settings import DAY
from votinova_receiver.signing_keys import read_key

from ..commands.options import StackChoice
from ..errors import UserError
from ..terminal import print_note
from .clock import AwsClock

_TIMEOUTS = aws.Timeouts(connect=5, read=20, attempts=4)


@dataclass
class Deployment:
    session: Any
    stack: str
    account: str
    region: str
    manifest: Manifest
    now: AwsClock
    _clients: dict[str, aws.Client] = field(default_factory=dict)

    def client(self, service: str) -> aws.Client:
        if service not in self._clients:
            self._clients[service] = aws.client(self.session, service, _TIMEOUTS)
        return self._clients[service]

    def each(self, service: str, operation: str, key: str, **request: Any) -> Any:
        """Iterate over one list in all the pages of a call's answer."""
        return self.client(service).get_paginator(operation).paginate(**request).search(key)

    @cached_property
    def ledger(self) -> Ledger:
        table = Table(self.client("dynamodb"), self.manifest.table)
        return Ledger(table, self.manifest.retention_days * DAY)

    @cached_property
    def bus(self) -> Bus:
        return Bus(self.client("events"), self.manifest.bus)

    @cached_property
    def caller(self) -> str:
        return str(self.client("sts").get_caller_identity()["Arn"])

    @property
    def title(self) -> str:
        return f"Account {self.account}, region {self.region}, stack {self.stack}"

    def announce(self) -> None:
        print_note(self.title, "dim")

    def require_bus(self) -> None:
        if self.bus.is_missing():
            raise UserError(
                f"The bus {self.manifest.bus} is gone, so events would vanish. Restore it."
            )

    def signing_key(self) -> str:
        key = read_key(self.client("secretsmanager"), self.manifest.secret_arn, "AWSCURRENT")
        if not key or not key.secret:
            raise UserError("The secret is not set. Store it with `votinova-receiver secret set`.")
        return key.secret


def find(where: StackChoice) -> Deployment:
    session = Session(profile=where.profile)
    # The AWS CLI and CDK read AWS_REGION, and botocore doesn't.
    if region := where.region or os.environ.get("AWS_REGION"):
        session.set_config_variable("region", region)
    clock = AwsClock(session)
    name = where.stack or DEFAULT_STACK
    cloudformation = aws.client(session, "cloudformation", _TIMEOUTS)
    region = cloudformation.meta.region_name
    try:
        [stack] = cloudformation.describe_stacks(StackName=name)["Stacks"]
    except ClientError as error:
        if aws.error_code(error) != "ValidationError":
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
    chosen = [manifest for manifest in manifests if where.endpoint in (None, manifest.endpoint)]
    if len(chosen) != 1:
        names = ", ".join(sorted(manifest.endpoint for manifest in manifests))
        raise UserError(f"Pass --endpoint with one of the receivers in {name}: {names}.")
    account = stack["StackId"].split(":")[4]
    return Deployment(session, stack["StackName"], account, region, chosen[0], clock)
