"""Decides what goes into a consumer's zip, and checks that the zip would start on Lambda.

The `ConsumerFunction` construct uses this package. So does the `dev` command, which runs a handler
locally.
"""
