"""Runs the contenders in turns, each time in a fresh process, and reports medians and ratios."""

import argparse
import json
import os
import platform
import random
import subprocess
import tempfile
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import NamedTuple

from votinova_receiver.protocol.signature import sign
from votinova_receiver.settings import HEARTBEAT_EVENT, ROUTE_PATH, Settings
from votinova_receiver.testing import make_event

from .contenders import Contender, prepare
from .stub import SECRET, Stub

WARM_DELIVERIES = 100
AFTER_IDLE = "after an idle hour, CPU ms"
BODY = '{"event":"session.ended","session_id":"68b2e3d4c5f607182930a5bc"}'


def request(delivery_id: str, timestamp: int, body: str = BODY, secret: str = SECRET) -> str:
    headers = {
        "x-votinova-event": "session.ended",
        "x-votinova-delivery-id": delivery_id,
        "x-votinova-timestamp": str(timestamp),
        "x-votinova-signature": sign(secret, str(timestamp), body.encode()),
    }
    http = {"method": "POST", "path": ROUTE_PATH, "sourceIp": "192.0.2.1"}
    context = {"requestId": "benchmark", "stage": "$default", "http": http}
    return json.dumps(
        {"rawPath": ROUTE_PATH, "headers": headers, "requestContext": context, "body": body}
    )


class Sample(NamedTuple):
    init_ms: float
    cpu_ms: float
    peak_mib: float
    calls: int


@contextmanager
def container(python: str, contender: Contender, stub: Stub) -> Iterator[Callable[..., Sample]]:
    environment = Settings("bench", "table", "bus", "secret").to_environment() | {
        **stub.environment,
        "AWS_ACCESS_KEY_ID": "bench",
        "AWS_SECRET_ACCESS_KEY": "bench",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_LAMBDA_FUNCTION_NAME": "bench",
        "VOTINOVA_IDEMPOTENCY_TABLE": "records",
        "VOTINOVA_SUBSCRIPTIONS": "Reports",
        "VOTINOVA_HANDLER": "consumer.handler",
    }
    # -B: Lambda's code folder is read-only. -I and -S: nothing but the given path is importable.
    script = Path(__file__).with_name("container.py")
    command = [python, "-BIS", str(script), contender.handler, *map(str, contender.path)]
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command, env=environment, stdin=pipe, stdout=subprocess.DEVNULL, stderr=pipe, text=True
    ) as process:

        def invoke(event: str, expected: int | None = 200) -> Sample:
            assert process.stdin
            assert process.stderr
            stub.calls.clear()
            print(event, file=process.stdin, flush=True)
            while not (report := process.stderr.readline()).startswith("["):
                assert report, f"{contender.name} died"
            status, init, cpu, peak = json.loads(report)
            assert status == expected, f"{contender.name} answered {status}"
            return Sample(init * 1000, cpu * 1000, peak, len(stub.calls))

        yield invoke


def measure(python: str, contenders: list[Contender], stub: Stub) -> list[dict[str, float]]:
    """One round. The contenders take turns at every request, so they share the machine's moods."""
    now = int(time.time())
    with ExitStack() as stack:
        invokers, colds = [], []
        for contender in contenders:
            invokers.append(stack.enter_context(container(python, contender, stub)))
            colds.append(invokers[-1](request(new_id(), now)))
        warms: list[list[Sample]] = [[] for _ in invokers]
        for _ in range(WARM_DELIVERIES):
            # In any order, since a process runs a little faster after one with the same code.
            for invoke, warm in random.sample(list(zip(invokers, warms, strict=True)), len(warms)):
                warm.append(invoke(request(new_id(), now)))
        results = []
        for invoke, cold, warm in zip(invokers, colds, warms, strict=True):
            known, forged = new_id(), request("x", now, secret="wrong")
            results.append(
                {
                    "cold start, CPU ms": cold.init_ms + cold.cpu_ms,
                    "warm delivery, CPU ms": median(each.cpu_ms for each in warm),
                    "peak memory, MiB": warm[-1].peak_mib,
                    "calls: new delivery": invoke(request(known, now)).calls,
                    "calls: duplicate": invoke(request(known, now)).calls,
                    "calls: re-signed duplicate": invoke(request(known, now + 21)).calls,
                    "calls: first forgery": invoke(forged, 401).calls,
                    "calls: next forgery": invoke(forged, 401).calls,
                }
            )
        nested = '{"event":"x","a":' + "[" * 90_000 + "]" * 90_000 + "}"
        for invoke, figures in zip(invokers[1:], results[1:], strict=True):
            figures["6 MB body, CPU ms"] = invoke(request("big", now, "x" * 6_000_000), 413).cpu_ms
            figures["90,000-deep body, CPU ms"] = invoke(request(new_id(), now, nested)).cpu_ms
    results[0][AFTER_IDLE] = results[0]["cold start, CPU ms"]  # nothing keeps the baseline warm
    for contender, figures in zip(contenders[1:], results[1:], strict=True):
        with container(python, contender, stub) as invoke:
            invoke(json.dumps(HEARTBEAT_EVENT), None)
            stub.close_connections()
            figures["heartbeat, CPU ms"] = invoke(json.dumps(HEARTBEAT_EVENT), None).cpu_ms
            stub.close_connections()
            first = invoke(request(new_id(), now))
        figures[AFTER_IDLE], figures["calls: after a heartbeat"] = first.cpu_ms, first.calls
        # The layer holds the same files as the function's code.
        path = [*contender.path, Path(__file__).parent]
        consumer = Contender(contender.name, "consumer.handler", path)
        with container(python, consumer, stub) as invoke:
            first = invoke(json.dumps(make_event("report.ready")), None)
        figures["consumer: init, CPU ms"] = first.init_ms
        figures["consumer: first event, CPU ms"] = first.cpu_ms
    return results


def new_id() -> str:
    return uuid.uuid4().hex


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="a Python 3.13 that has requirements.txt installed")
    parser.add_argument("--rounds", type=int, default=21)
    parser.add_argument("--bare-runtime", action="store_true", help="give boto3 no bytecode")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work, Stub() as stub:
        stub.use_tls(Path(work))
        threading.Thread(target=stub.serve_forever, daemon=True).start()
        contenders = prepare(options.python, Path(work), options.bare_runtime)
        rounds = [measure(options.python, contenders, stub) for _ in range(options.rounds)]
        stub.shutdown()

    print(f"Medians of {options.rounds} fresh processes; {platform.machine()}, Python 3.13, TLS\n")
    print(f"{'':<32}" + "".join(f"{contender.name:>22}" for contender in contenders))
    for figure in rounds[0][-1]:
        values = [
            median(run[figure] for run in runs) if figure in runs[0] else None
            for runs in zip(*rounds, strict=True)
        ]
        cells = (_cell(figure, value, values[0] if n else None) for n, value in enumerate(values))
        print(f"{figure:<32}" + "".join(f"{cell:>22}" for cell in cells))


def _cell(figure: str, value: float | None, baseline: float | None) -> str:
    if value is None:
        return "-"
    if figure.startswith("calls"):
        return f"{value:g}"
    return f"{value:.2f}" + (f" ({value / baseline:.3f})" if baseline else "")


if __name__ == "__main__":
    main()
