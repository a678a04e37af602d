"""Helpers that add IAM statements with exactly the actions that are needed.

CDK's `grant_*` methods allow more actions than the code uses, and some use wildcards.
"""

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
    arns = [behind_alias(key).key_arn for key in keys if key]
    if arns:
        unique_arns = dict.fromkeys(arns)
        allow(grantee, actions, *unique_arns)


def behind_alias(key: kms.IKey) -> kms.IKey:
    """Return the KMS key that an alias points to, or `key` itself if it is not an alias.

    An IAM policy must name the key, because an alias's ARN grants no access to the key.
    """
    return behind_alias(key.alias_target_key) if isinstance(key, kms.Alias) else key


def acknowledge_nag(scope: IConstruct, rule: str, reason: str) -> None:
    """Suppress one finding of cdk-nag's AwsSolutions rules, in case the app runs cdk-nag."""
    Validations.of(scope).acknowledge(Acknowledgment(id=f"AwsSolutions-{rule}", reason=reason))
