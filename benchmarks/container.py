"""Acts as one Lambda execution environment: imports a handler, and times it on each event.

The arguments are the handler and then the folders of the import path. Each line of standard input
is an event. Times go to standard error, and the handler's log goes to standard output, as in
Lambda. This script imports few modules, so that the handler's time includes all its own imports.
"""

import importlib
import json
import sys
import time


class Context:
    function_name = invoked_function_arn = aws_request_id = "benchmark"
    memory_limit_in_mb = 1024

    def get_remaining_time_in_millis(self) -> int:
        return 20_000


def main() -> None:
    module, _, name = sys.argv[1].rpartition(".")
    sys.path[:0] = sys.argv[2:]
    started = time.process_time()
    handler = getattr(importlib.import_module(module), name)
    init = time.process_time() - started
    for line in sys.stdin:
        event = json.loads(line)
        started = time.process_time()
        answer = handler(event, Context())
        cpu = time.process_time() - started
        # Read the peak memory from /proc, because getrusage would report the parent's peak if that
        # is higher.
        with open("/proc/self/status") as memory:  # noqa: PTH123
            peak = int(memory.read().partition("VmHWM:")[2].split()[0]) / 1024
        status = answer.get("statusCode") if answer else None
        print(json.dumps([status, init, cpu, peak]), file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
