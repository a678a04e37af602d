"""Runs each receiver in turn in fresh processes, and reports medians and ratios to the baseline."""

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


Invoke = Callable[..., Sample]
Figures = dict[str, float]


@contextmanager
def container(python: str, contender: Contender, stub: Stub) -> Iterator[Invoke]:
    """Start a process that acts as one execution environment, and yield a function to invoke it."""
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
    # -B writes no bytecode, because Lambda's code folder is read-only. -I and -S make only the
    # standard library and the given path importable.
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


def measure(python: str, contenders: list[Contender], stub: Stub) -> list[Figures]:
    """Run one round, and return each contender's figures. The first contender is the baseline.

    The contenders take turns at every request, so that changes in machine load affect them equally.
    """
    now = int(time.time())
    with ExitStack() as stack:
        invokers = []
        colds = []
        for contender in contenders:
            invoke = stack.enter_context(container(python, contender, stub))
            invokers.append(invoke)
            colds.append(invoke(request(new_id(), now)))
        warms = _warm_samples(invokers, now)
        results = [
            _delivery_figures(invoke, cold, warm, now)
            for invoke, cold, warm in zip(invokers, colds, warms, strict=True)
        ]
        nested = '{"event":"x","a":' + "[" * 90_000 + "]" * 90_000 + "}"
        for invoke, figures in zip(invokers[1:], results[1:], strict=True):
            figures["6 MB body, CPU ms"] = invoke(request("big", now, "x" * 6_000_000), 413).cpu_ms
            figures["90,000-deep body, CPU ms"] = invoke(request(new_id(), now, nested)).cpu_ms
    # The baseline has no heartbeat to keep it warm, so after an idle hour it starts cold.
    results[0][AFTER_IDLE] = results[0]["cold start, CPU ms"]
    for contender, figures in zip(contenders[1:], results[1:], strict=True):
        figures.update(_heartbeat_figures(python, contender, stub, now))
        figures.update(_consumer_figures(python, contender, stub))
    return results


def _warm_samples(invokers: list[Invoke], now: int) -> list[list[Sample]]:
    warms: list[list[Sample]] = [[] for _ in invokers]
    turns = list(zip(invokers, warms, strict=True))
    for _ in range(WARM_DELIVERIES):
        # The order is random, because a process runs a little faster straight after another
        # process with the same code.
        random.shuffle(turns)
        for invoke, warm in turns:
            warm.append(invoke(request(new_id(), now)))
    return warms


def _delivery_figures(invoke: Invoke, cold: Sample, warm: list[Sample], now: int) -> Figures:
    delivery_id = new_id()
    forged = request("x", now, secret="wrong")
    return {
        "cold start, CPU ms": cold.init_ms + cold.cpu_ms,
        "warm delivery, CPU ms": median(sample.cpu_ms for sample in warm),
        "peak memory, MiB": warm[-1].peak_mib,
        "calls: new delivery": invoke(request(delivery_id, now)).calls,
        "calls: duplicate": invoke(request(delivery_id, now)).calls,
        "calls: re-signed duplicate": invoke(request(delivery_id, now + 21)).calls,
        "calls: first forgery": invoke(forged, 401).calls,
        "calls: next forgery": invoke(forged, 401).calls,
    }


def _heartbeat_figures(python: str, contender: Contender, stub: Stub, now: int) -> Figures:
    with container(python, contender, stub) as invoke:
        invoke(json.dumps(HEARTBEAT_EVENT), None)
        stub.close_connections()
        heartbeat = invoke(json.dumps(HEARTBEAT_EVENT), None)
        stub.close_connections()
        delivery = invoke(request(new_id(), now))
    return {
        "heartbeat, CPU ms": heartbeat.cpu_ms,
        AFTER_IDLE: delivery.cpu_ms,
        "calls: after a heartbeat": delivery.calls,
    }


def _consumer_figures(python: str, contender: Contender, stub: Stub) -> Figures:
    # The receiver's code can stand in for the consumer's layer, which holds the same files.
    path = [*contender.path, Path(__file__).parent]
    consumer = Contender(contender.name, "consumer.handler", path)
    with container(python, consumer, stub) as invoke:
        first = invoke(json.dumps(make_event("report.ready")), None)
    return {"consumer: init, CPU ms": first.init_ms, "consumer: first event, CPU ms": first.cpu_ms}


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
        baseline, *ours = values
        cells = [_cell(figure, baseline, None)]
        cells += [_cell(figure, value, baseline) for value in ours]
        print(f"{figure:<32}" + "".join(f"{cell:>22}" for cell in cells))


def _cell(figure: str, value: float | None, baseline: float | None) -> str:
    if value is None:
        return "-"
    if figure.startswith("calls"):
        return f"{value:g}"
    return f"{value:.2f}" + (f" ({value / baseline:.3f})" if baseline else "")


if __name__ == "__main__":
    main()
