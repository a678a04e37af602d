"""Exact IAM statements. CDK's `grant_*` methods allow more than is used, some with wildcards."""

from collections.abc import Sequence

from aws_cdk import Acknowledgment, Validations
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from constructs import IConstruct

USE_KEY = ("kms:Decrypt", "kms:GenerateDataKey")


def allow(grantee: iam.IGrantable, actions: Sequence[str], *arns: str) -> None:
    statement = iam.PolicyStatement(actions=list(actions), resources=list(arns))
    grantee.grant_principal.add_to_principal_policy(statement)


def allow_keys(
    grantee: iam.IGrantable, *keys: kms.IKey | None, actions: Sequence[str] = USE_KEY
) -> None:
    if arns := list(dict.fromkeys(behind_alias(key).key_arn for key in keys if key)):
        allow(grantee, actions, *arns)


def behind_alias(key: kms.IKey) -> kms.IKey:
    """In an IAM policy, an alias's ARN doesn't stand for its key."""
    return behind_alias(key.alias_target_key) if isinstance(key, kms.Alias) else key


def acknowledge_nag(scope: IConstruct, rule: str, reason: str) -> None:
    """Record an exception to cdk-nag's AwsSolutions pack, whether or not the app runs it."""
    Validations.of(scope).acknowledge(Acknowledgment(id=f"AwsSolutions-{rule}", reason=reason))
