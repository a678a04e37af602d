"""`python -m benchmarks.dev`: the memory and the time to answer of `dev`, as deliveries add up."""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from votinova_cli.sending.address import SECRET
from votinova_cli.sending.votinova import make_delivery

MARKS = (200, 2000)


def main() -> None:
    handler = f"{Path(__file__).with_name('consumer.py')}:handler"
    command = [str(Path(sys.executable).with_name("votinova-receiver")), "dev", "--port", "0"]
    with (
        tempfile.NamedTemporaryFile("w+") as log,
        subprocess.Popen([*command, "--handler", handler], stderr=log) as dev,
    ):
        try:
            while not (url := re.search(r"http://\S+", Path(log.name).read_text())):
                assert dev.poll() is None, "dev didn't start"
                time.sleep(0.1)
            times = []
            for number in range(1, MARKS[-1] + 1):
                delivery = make_delivery("report.ready", {"session_id": f"s{number}"})
                started = time.perf_counter()
                assert delivery.send(url[0], SECRET, time.time()).word == "accepted"
                times.append((time.perf_counter() - started) * 1000)
                if number in MARKS:
                    status = Path(f"/proc/{dev.pid}/status").read_text()
                    mib = int(status.partition("VmRSS:")[2].split()[0]) / 1024
                    lately = median(times[-100:])
                    print(f"{number:>5,} deliveries: {mib:.0f} MiB, {lately:.0f} ms to answer")
        finally:
            dev.kill()


if __name__ == "__main__":
    main()
