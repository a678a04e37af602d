"""Lambda's entry point for the receiver. Built on import, so that Lambda's init phase does it."""

from .functions.startup import cold_start

with cold_start() as wiring:
    handler = wiring.receiver()
