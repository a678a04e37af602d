"""Decides what goes into a consumer's zip, and checks that the zip would start on Lambda.

Both `ConsumerFunction` and the `dev` command use this package.
"""
