"""Invokes a consumer as Lambda would."""

from votinova_cli.local.handler import LambdaContext


def call(handler, *payloads):
    for payload in payloads:
        handler(payload, LambdaContext())
