"""Measures the memory and speed of `dev` over many deliveries and reloads.

Run it with `python -m benchmarks.dev`.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import psutil

from votinova_cli.sending.http import SECRET
from votinova_cli.sending.votinova import Recipient, make_delivery

CONSUMER = Path(__file__).with_name("consumer.py").read_text()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--deliveries", type=int, default=2000)
    parser.add_argument("--reloads", type=int, default=50)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work, tempfile.NamedTemporaryFile() as log:
        handler = Path(work, "consumer.py")
        handler.write_text(CONSUMER)
        command = [str(Path(sys.executable).with_name("votinova-receiver")), "dev", "--port", "0"]
        with subprocess.Popen([*command, "--handler", f"{handler}:handler"], stderr=log) as dev:
            try:
                measure(psutil.Process(dev.pid), handler, Path(log.name), **vars(options))
            finally:
                dev.kill()


def measure(dev: psutil.Process, handler: Path, log: Path, deliveries: int, reloads: int) -> None:
    def wait_for(pattern: str) -> str:
        deadline = time.monotonic() + 120
        while not (match := re.search(pattern, log.read_text()[-5000:])):
            assert time.monotonic() < deadline, f"dev never printed {pattern}"
            time.sleep(0.01)
        return match[0]

    url = wait_for(r"http://\S+")

    def send(session_id: str) -> float:
        delivery = make_delivery("report.ready", {"session_id": session_id})
        started = time.time()
        assert delivery.send(Recipient(url, SECRET), started).word == "accepted"
        return time.time() - started

    def memory() -> str:
        processes = [dev, *dev.children(recursive=True)]
        total = sum(process.memory_info().rss for process in processes)
        return f"{total / 2**20:.0f} MiB"

    times = []
    for number in range(1, deliveries + 1):
        times.append(send(f"s{number}"))
        if number in (deliveries // 10, deliveries):
            wait_for(f"report.ready s{number}\n")
            print(
                f"{number:,} deliveries: {memory()}, {median(times[-100:]) * 1000:.0f} ms to answer"
            )
    times = []
    for number in range(1, reloads + 1):
        saved_at = time.time()
        handler.write_text(CONSUMER.replace("print(", f"print('edit {number}', "))
        send("reloaded")
        wait_for(f"edit {number} report.ready")
        times.append(time.time() - saved_at)
        if number in (1, reloads):
            print(f"{number} reloads: {memory()}")
    print(f"From a save to its first event: {median(times):.2f} s, at most {max(times):.2f}")


if __name__ == "__main__":
    main()
