"""Lambda's entry point for the sweeper. The handler is built on import, in Lambda's init phase.

Don't rename this module. CloudFormation updates a function's handler setting and its code in
separate steps, so invocations between the two steps would fail.
"""

from .functions.startup import cold_start

with cold_start() as wiring:
    from .tracking.audit import Audit

    handler = wiring.sweeper(Audit)
