"""Lambda's entry point for the sweeper. Built on import, so that Lambda's init phase does it."""

from .functions.startup import cold_start

with cold_start() as wiring:
    handler = wiring.sweeper()
