"""What outlives a destroy: the ledger's table and the secret. Neither has a fixed name."""

from aws_cdk import RemovalPolicy
from aws_cdk import aws_dynamodb as dynamodb
from aws_cdk import aws_kms as kms
from aws_cdk import aws_secretsmanager as secretsmanager
from constructs import Construct

from votinova_receiver.ledger import rows

from ..policy import acknowledge_nag


def make_table(scope: Construct, key: kms.IKey | None, removal: RemovalPolicy) -> dynamodb.Table:
    shape = rows.table_definition("")
    types = {"S": dynamodb.AttributeType.STRING, "N": dynamodb.AttributeType.NUMBER}
    attribute = {
        (name := each["AttributeName"]): dynamodb.Attribute(
            name=name, type=types[each["AttributeType"]]
        )
        for each in shape["AttributeDefinitions"]
    }
    table = dynamodb.Table(
        scope,
        "Ledger",
        partition_key=attribute[rows.PARTITION_KEY],
        sort_key=attribute[rows.SORT_KEY],
        billing_mode=dynamodb.BillingMode.PAY_PER_REQUEST,
        time_to_live_attribute=rows.TTL_ATTRIBUTE,
        point_in_time_recovery_specification=dynamodb.PointInTimeRecoverySpecification(
            point_in_time_recovery_enabled=True
        ),
        encryption_key=key,
        removal_policy=removal,
    )
    for index, partition in rows.INDEXES.items():
        table.add_global_secondary_index(
            index_name=index,
            partition_key=attribute[partition],
            sort_key=attribute[rows.INDEX_SORT_KEY],
        )
    return table


def make_secret(
    scope: Construct, key: kms.IKey | None, removal: RemovalPolicy
) -> secretsmanager.ISecret:
    # CDK's Secret would generate a value. This one starts empty, and no deploy ever writes it.
    secret = secretsmanager.CfnSecret(
        scope,
        "Secret",
        description="Votinova's webhook secret. Set it with: votinova-receiver secret set",
        kms_key_id=key.key_arn if key else None,
    )
    secret.apply_removal_policy(removal)
    acknowledge_nag(secret, "SMG4", "Votinova issues this secret, so AWS can't rotate it.")
    return secretsmanager.Secret.from_secret_attributes(
        scope, "SecretReference", secret_complete_arn=secret.attr_id, encryption_key=key
    )
