"""Builds plain CloudFormation templates, for deploying without the CDK (docs/cloudformation.md)."""
