"""Exact IAM statements. CDK's `grant_*` methods allow more than is used, some with wildcards."""

from collections.abc import Sequence
from typing import Any

from aws_cdk import Acknowledgment, Stack, Validations
from aws_cdk import aws_events as events
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kinesisfirehose as firehose
from aws_cdk import aws_kms as kms
from constructs import IConstruct

USE_KEY = ("kms:Decrypt", "kms:GenerateDataKey")


def allow(grantee: iam.IGrantable, actions: Sequence[str], *arns: str) -> None:
    statement = iam.PolicyStatement(actions=list(actions), resources=list(arns))
    grantee.grant_principal.add_to_principal_policy(statement)


def allow_keys(
    grantee: iam.IGrantable, *keys: kms.IKey | None, actions: Sequence[str] = USE_KEY
) -> None:
    if arns := list(dict.fromkeys(key.key_arn for key in keys if key)):
        allow(grantee, actions, *arns)


def allow_own_key(grantee: iam.IGrantable, resource: Any, actions: Sequence[str] = USE_KEY) -> None:
    """A delivery stream or a bus doesn't tell its customer key, and CDK grants none for it."""
    arn, defined = None, resource and (resource.node.default_child or resource)
    if isinstance(defined, firehose.CfnDeliveryStream):
        arn = getattr(defined.delivery_stream_encryption_configuration_input, "key_arn", None)
    elif isinstance(defined, events.CfnEventBus):
        arn = defined.kms_key_identifier
    if arn:
        stack = Stack.of(defined)
        if "arn" not in str(stack.resolve(arn)).lower():  # a bus also takes a key's bare id
            arn = stack.format_arn(service="kms", resource="key", resource_name=arn)
        allow(grantee, actions, arn)


def acknowledge_nag(scope: IConstruct, rule: str, reason: str) -> None:
    """Record an exception to cdk-nag's AwsSolutions pack, whether or not the app runs it."""
    Validations.of(scope).acknowledge(Acknowledgment(id=f"AwsSolutions-{rule}", reason=reason))
