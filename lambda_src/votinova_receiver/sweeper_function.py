"""Lambda's entry point for the sweeper. Built on import, so that Lambda's init phase does it.

Keep this module's name. CloudFormation changes a function's handler and its code in separate steps,
so a new name would fail the requests that come in between.
"""

from .functions.startup import cold_start

with cold_start() as wiring:
    from .tracking.audit import Audit

    handler = wiring.sweeper(Audit)
