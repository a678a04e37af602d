"""Invokes a consumer as Lambda would."""

from votinova_receiver.testing import make_context


def call(handler, *payloads):
    for payload in payloads:
        handler(payload, make_context())
