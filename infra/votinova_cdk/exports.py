"""Exports that stay, whether or not another stack imports them."""

from contextlib import suppress

from aws_cdk import Stack, Token

from .naming import top_stack


def keep_exported(stack: Stack, *values: str | None) -> None:
    """Export what a subscription or a grant in another stack would import.

    CDK drops an export along with its last use. It deploys this stack first, while the other one
    still imports the value, and CloudFormation then refuses the update.
    """
    for value in values:
        if value and Token.is_unresolved(value):
            with suppress(RuntimeError):  # an imported resource's, or another stack's to export
                top_stack(stack).export_value(value)
