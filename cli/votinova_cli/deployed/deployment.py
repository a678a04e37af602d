"""Finds a deployed receiver from its stack, and gives access to its resources."""

import json
import os
import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from botocore.config import Config
from botocore.exceptions import ClientError
from botocore.session import Session
from botocore.utils import JSONFileCache
from typer import Option

from votinova_receiver.aws import error_code
from votinova_receiver.bus.publisher import Bus
from votinova_receiver.bus.rules import Origin
from votinova_receiver.ledger.deliveries import Ledger
from votinova_receiver.ledger.table import Table
from votinova_receiver.settings import DAY
from votinova_receiver.signing_keys import read_key
from votinova_shared.commands import Address
from votinova_shared.manifest import DEFAULT_STACK, OUTPUT_DESCRIPTION, Manifest

from ..errors import UserError

if TYPE_CHECKING:
    from types_boto3_cloudformation import CloudFormationClient
    from types_boto3_cloudwatch import CloudWatchClient
    from types_boto3_dynamodb import DynamoDBClient
    from types_boto3_events import EventBridgeClient
    from types_boto3_events.type_defs import TargetOutputTypeDef
    from types_boto3_lambda import LambdaClient
    from types_boto3_logs import CloudWatchLogsClient
    from types_boto3_secretsmanager import SecretsManagerClient
    from types_boto3_sns import SNSClient
    from types_boto3_sqs import SQSClient
    from types_boto3_ssm import SSMClient
    from types_boto3_sts import STSClient

# Parameter validation is off, because botocore's validation errors could reveal a delivery's body.
# `retries` is left unset, so that it doesn't override the setting in the user's AWS profile.
CONFIG = Config(connect_timeout=5, read_timeout=20, parameter_validation=False)


@dataclass(frozen=True)
class StackChoice:
    """The command-line options that select a deployed receiver."""

    stack: Annotated[
        str | None,
        Option(
            envvar="VOTINOVA_STACK",
            metavar="NAME",
            help=f"The receiver's stack. Default: {DEFAULT_STACK}.",
        ),
    ] = None
    endpoint: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Which receiver to use, if the stack has several. Give the name that you passed "
            "to the CDK construct as endpoint=.",
        ),
    ] = None
    profile: Annotated[str | None, Option(metavar="NAME", help="The AWS profile.")] = None
    region: Annotated[str | None, Option(metavar="NAME", help="The stack's AWS region.")] = None
    account: Annotated[
        str | None,
        Option(metavar="ID", help="Stop unless the credentials are for this AWS account."),
    ] = None


class Clients:
    """The AWS clients of one botocore session. Each client is created when it is first used."""

    cloudformation: "CloudFormationClient"
    cloudwatch: "CloudWatchClient"
    dynamodb: "DynamoDBClient"
    events: "EventBridgeClient"
    functions: "LambdaClient"
    logs: "CloudWatchLogsClient"
    secretsmanager: "SecretsManagerClient"
    sns: "SNSClient"
    sqs: "SQSClient"
    ssm: "SSMClient"
    sts: "STSClient"

    def __init__(self, session: Session) -> None:
        self.session = session

    # Hide `__getattr__` from mypy, which would otherwise accept even a mistyped client name.
    if not TYPE_CHECKING:

        def __getattr__(self, service: str) -> Any:
            name = "lambda" if service == "functions" else service
            client = self.session.create_client(name, config=CONFIG)
            setattr(self, service, client)
            return client


class AwsClock:
    """A clock that tells AWS's time, taken from the Date header of the session's responses.

    The header has whole seconds, so this clock is up to a second slow.
    """

    def __init__(self, session: Session) -> None:
        self._offset = time.time() - time.monotonic()
        session.register("after-call", self._note)

    def __call__(self) -> float:
        return time.monotonic() + self._offset

    def _note(self, **answer: Any) -> None:
        if date := answer["http_response"].headers.get("date"):
            self._offset = parsedate_to_datetime(date).timestamp() - time.monotonic()


@dataclass
class Deployment:
    aws: Clients
    stack: str
    account: str
    region: str
    manifest: Manifest
    now: AwsClock
    deployed_at: float
    address: Address
    _targets: "dict[str, list[TargetOutputTypeDef]]" = field(default_factory=dict)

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
    def origin(self) -> Origin:
        return Origin(self.manifest.endpoint, self.account, self.region)

    @property
    def title(self) -> str:
        return f"Account {self.account}, region {self.region}, stack {self.stack}"

    def targets(self, rule: str) -> "list[TargetOutputTypeDef]":
        if rule not in self._targets:  # a rule has at most five targets, so one page is enough
            answer = self.aws.events.list_targets_by_rule(Rule=rule, EventBusName=self.manifest.bus)
            self._targets[rule] = answer["Targets"]
        return self._targets[rule]

    def log_lines(
        self, group: str, pattern: str, since: int
    ) -> Iterator[tuple[int, dict[str, Any]]]:
        """Yield the time and the fields of each JSON log line that matches a filter pattern."""
        pages = self.aws.logs.get_paginator("filter_log_events").paginate(
            logGroupName=group, filterPattern=pattern, startTime=max(since, 0)
        )
        for page in pages:
            for entry in page["events"]:
                with suppress(ValueError):  # Lambda's own lines, such as REPORT, aren't JSON
                    line = json.loads(entry["message"])
                    if isinstance(line, dict):
                        yield entry["timestamp"], line

    def require_bus(self) -> None:
        if self.bus.is_missing():
            raise UserError(
                f"The bus {self.manifest.bus} is gone, so nothing was sent. Restore the bus."
            )

    def signing_key(self) -> str:
        key = read_key(self.aws.secretsmanager, self.manifest.secret_arn, "AWSCURRENT")
        if not key or not key.secret:
            raise UserError(
                f"The secret is not set. Store it with {self.address.quoted('secret set')}."
            )
        return key.secret


class _Cache(JSONFileCache):
    """A credential cache that carries on if it can't write its files."""

    def __setitem__(self, cache_key: str, value: Any) -> None:
        with suppress(OSError):  # in a container, the home folder may be read-only
            super().__setitem__(cache_key, value)


def open_session(choice: StackChoice) -> Session:
    """Return a botocore session that, like the AWS CLI, reads AWS_REGION and caches credentials."""
    session = Session(profile=choice.profile)
    if region := choice.region or os.environ.get("AWS_REGION"):
        session.set_config_variable("region", region)
    # Share the AWS CLI's credential cache, so that the user needn't type an MFA code for each
    # command.
    cache = _Cache(str(Path("~/.aws/cli/cache").expanduser()))
    for method in ("assume-role", "assume-role-with-web-identity", "sso"):
        session.get_component("credential_provider").get_provider(method).cache = cache
    return session


def find(choice: StackChoice) -> Deployment:
    """Find the receiver in the stack that `choice` names, by reading the stack's outputs."""
    session = open_session(choice)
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
            f"No stack named {name} in {region}. Pass --stack, --region or --profile, or deploy "
            "the stack."
        ) from None

    account = stack["StackId"].split(":")[4]
    if choice.account not in (None, account):
        raise UserError(
            f"Your credentials are for the account {account}, not {choice.account}, so nothing was "
            f"done. Pass --profile with a profile for the account {choice.account}."
        )
    manifests = [
        Manifest.parse(output["OutputValue"])
        for output in stack.get("Outputs", ())
        if output.get("Description") == OUTPUT_DESCRIPTION
    ]
    if not manifests:
        raise UserError(
            f"The stack {name} ({stack['StackStatus']}) holds no receiver. Pass --stack with the "
            "name of the receiver's stack. If the receiver is in a nested stack, give the nested "
            "stack's name, not its parent's."
        )
    chosen = [manifest for manifest in manifests if choice.endpoint in (None, manifest.endpoint)]
    if len(chosen) != 1:
        names = ", ".join(sorted(manifest.endpoint for manifest in manifests))
        raise UserError(f"Choose a receiver with --endpoint. The stack {name} has: {names}.")
    deployed_at = (stack.get("LastUpdatedTime") or stack["CreationTime"]).timestamp()
    address = Address.of(
        stack=stack["StackName"],
        region=region,
        account=account,
        endpoint=chosen[0].endpoint if len(manifests) > 1 else None,
        profile=choice.profile and shlex.quote(choice.profile),
    )
    return Deployment(
        aws, stack["StackName"], account, region, chosen[0], clock, deployed_at, address
    )
