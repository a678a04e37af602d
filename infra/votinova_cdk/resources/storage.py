"""Creates the receiver's ledger table, secret and log groups, and sets up their KMS key."""

from typing import Any, NamedTuple, cast

from aws_cdk import Annotations, RemovalPolicy, Stack
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_iam as iam
from aws_cdk import aws_kms as kms
from aws_cdk import aws_logs as logs
from aws_cdk import aws_secretsmanager as secretsmanager
from constructs import Construct

from votinova_receiver.ledger import schema
from votinova_shared.commands import Address

from ..keys import service_statement
from ..policy import acknowledge_nag


def _unless_the_first_deploy_fails(removal: RemovalPolicy) -> RemovalPolicy:
    """Return the removal policy, adjusted so that a failed first deploy leaves nothing behind."""
    retain = removal == RemovalPolicy.RETAIN
    return RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE if retain else removal


def like_the_ledger(key: kms.IKey | None, removal: RemovalPolicy) -> dict[str, Any]:
    """Return the billing, backup, encryption and removal settings that all the tables share."""
    backups = dynamodb.PointInTimeRecoverySpecification(point_in_time_recovery_enabled=True)
    return {
        "billing_mode": dynamodb.BillingMode.PAY_PER_REQUEST,
        "point_in_time_recovery_specification": backups,
        "encryption_key": key,
        "removal_policy": _unless_the_first_deploy_fails(removal),
    }


def make_table(scope: Construct, key: kms.IKey | None, removal: RemovalPolicy) -> dynamodb.Table:
    def text(name: str) -> dynamodb.Attribute:
        return dynamodb.Attribute(name=name, type=dynamodb.AttributeType.STRING)

    table = dynamodb.Table(
        scope,
        "Ledger",
        partition_key=text(schema.PARTITION_KEY),
        sort_key=text(schema.SORT_KEY),
        time_to_live_attribute=schema.TTL_ATTRIBUTE,
        **like_the_ledger(key, removal),
    )
    time = dynamodb.Attribute(name=schema.INDEX_SORT_KEY, type=dynamodb.AttributeType.NUMBER)
    for index, partition in schema.INDEX_PARTITION_KEYS.items():
        table.add_global_secondary_index(
            index_name=index.value, partition_key=text(partition), sort_key=time
        )
    return table


def make_secret(
    scope: Construct, key: kms.IKey | None, removal: RemovalPolicy, address: Address
) -> secretsmanager.ISecret:
    # Use CfnSecret, because CDK's Secret construct would generate a value. This secret starts
    # empty, and no deploy ever writes its value.
    secret = secretsmanager.CfnSecret(
        scope,
        "Secret",
        description=f"Votinova's webhook secret. Set it with: {address.command('secret', 'set')}",
        kms_key_id=key.key_arn if key else None,
    )
    secret.apply_removal_policy(_unless_the_first_deploy_fails(removal))
    acknowledge_nag(secret, "SMG4", "Votinova issues this secret, so AWS can't rotate it.")
    return secretsmanager.Secret.from_secret_attributes(
        scope, "SecretReference", secret_complete_arn=secret.attr_id, encryption_key=key
    )


class LogGroups(NamedTuple):
    receiver: logs.LogGroup
    sweeper: logs.LogGroup
    access: logs.LogGroup
    events: logs.LogGroup


def make_log_groups(
    scope: Construct, name: str, retention: logs.RetentionDays, key: kms.IKey | None
) -> LogGroups:
    def group(id: str, group_name: str | None = None) -> logs.LogGroup:
        return logs.LogGroup(
            scope,
            id,
            log_group_name=group_name,
            retention=retention,
            encryption_key=key,
            removal_policy=RemovalPolicy.DESTROY,
        )

    groups = LogGroups(
        receiver=group("ReceiverLog"),
        sweeper=group("SweeperLog"),
        access=group("AccessLog", f"/aws/vendedlogs/{name}/access"),
        events=group("EventLog", f"/aws/events/{name}"),
    )
    # Let EventBridge write to the event log. Attach the policy to the log group, because AWS allows
    # only ten account-level log policies in a region.
    statement = {
        "Effect": "Allow",
        "Principal": {"Service": ["events.amazonaws.com", "delivery.logs.amazonaws.com"]},
        "Action": ["logs:CreateLogStream", "logs:PutLogEvents"],
        "Resource": Stack.of(scope).format_arn(
            service="logs", resource=f"log-group:/aws/events/{name}:*"
        ),
    }
    defined = cast(logs.CfnLogGroup, groups.events.node.default_child)
    defined.resource_policy_document = {"Version": "2012-10-17", "Statement": [statement]}
    return groups


def admit_services(scope: Construct, key: kms.IKey) -> None:
    """Add CloudWatch Logs, CloudWatch and EventBridge to the key's policy.

    CDK can't edit the policy of an imported key, so in that case warn the user instead.
    """
    # The statements cover the whole account. If they named the receiver's resources, a key in
    # another stack would make the two stacks depend on each other.
    stack = Stack.of(scope)
    log_groups = f"arn:{stack.partition}:logs:{stack.region}:{stack.account}:log-group:*"
    statements = [
        iam.PolicyStatement(
            principals=[iam.ServicePrincipal(f"logs.{stack.region}.amazonaws.com")],
            actions=[
                "kms:Encrypt",
                "kms:Decrypt",
                "kms:ReEncrypt*",
                "kms:GenerateDataKey*",
                "kms:DescribeKey",
            ],
            resources=["*"],
            conditions={"ArnLike": {"kms:EncryptionContext:aws:logs:arn": log_groups}},
        ),
        service_statement(stack, "cloudwatch.amazonaws.com", "events.amazonaws.com"),
    ]
    added = [key.add_to_resource_policy(statement).statement_added for statement in statements]
    if not all(added):
        Annotations.of(scope).add_warning_v2(
            "votinova:importedKey",
            "CDK can't edit an imported key's policy. Make sure that the policy lets CloudWatch "
            "Logs, CloudWatch and EventBridge use the key. Otherwise alarms reach no one: see "
            "docs/permissions.md.",
        )
