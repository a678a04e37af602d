"""Times the synth and the imports of a consumer that needs three packages.

Run it with `python -m benchmarks.zips`. It needs a package index. The consumer's function uses this
machine's Python version and architecture, so that its zip can be imported here.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

APP = """
import platform, sys
from aws_cdk import App, Stack, aws_lambda as lambda_
from votinova_cdk import ConsumerFunction, ReceiverStack

app = App()
receiver = ReceiverStack(app, "VotinovaReceiver").receiver
stack = Stack(app, "Jobs")
runtime = getattr(lambda_.Runtime, "PYTHON_{}_{}".format(*sys.version_info))
cpu = lambda_.Architecture.X86_64 if platform.machine() == "x86_64" else None
for name in (f"Job{number}" for number in range(int(sys.argv[1]))):
    job = ConsumerFunction(stack, name, "src/job.py:handler", runtime=runtime, architecture=cpu)
    receiver.subscribe(name, events=["*"], target=job)
app.synth()
"""
HANDLER = "import httpx, psycopg\nfrom pydantic import BaseModel\nhandler = print\n"
IMPORT = "import time; at = time.process_time(); import job; print(time.process_time() - at)"


def synthesise(project: Path, functions: int) -> float:
    """Synthesise the app into an empty `cdk.out`, and return the wall-clock seconds."""
    shutil.rmtree(project / "cdk.out", ignore_errors=True)
    quiet = {"CDK_OUTDIR": "cdk.out", "JSII_SILENCE_WARNING_END_OF_LIFE_NODE_VERSION": "20"}
    command = [sys.executable, "-c", APP, str(functions)]
    started = time.perf_counter()
    subprocess.run(command, cwd=project, env=os.environ | quiet, check=True)
    return time.perf_counter() - started


def add_ignored_folder(project: Path, files: int) -> None:
    subprocess.run(["git", "init", "--quiet"], cwd=project, check=True)
    (project / ".gitignore").write_text("data/\n")
    folder = project / "src" / "data"
    folder.mkdir()
    for number in range(files):
        (folder / f"{number}.csv").touch()


def import_cpu(code: Path) -> float:
    return float(subprocess.check_output([sys.executable, "-BES", "-c", IMPORT], cwd=code))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--functions", type=int, default=30)
    parser.add_argument("--ignored-files", type=int, default=50_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as work:
        project = Path(work)
        source = project / "src"
        source.mkdir()
        (source / "job.py").write_text(HANDLER)
        (source / "requirements.txt").write_text("psycopg[binary]\nhttpx\npydantic\n")
        os.environ["UV_CACHE_DIR"] = str(project / "cache")
        print(f"A synth with an empty cache: {synthesise(project, 1):.1f} s")
        for functions in sorted({1, options.functions}):
            seconds = median(synthesise(project, functions) for _ in range(options.rounds))
            print(f"A warm synth of {functions} such functions: {seconds:.1f} s")
        add_ignored_folder(project, options.ignored_files)
        seconds = median(synthesise(project, 1) for _ in range(options.rounds))
        print(f"One function beside {options.ignored_files:,} ignored files: {seconds:.1f} s")
        [code] = (file.parent for file in project.glob("cdk.out/asset.*/job.py"))
        bare = shutil.copytree(code, project / "bare", ignore=shutil.ignore_patterns("*.pyc"))
        rounds = [(import_cpu(code), import_cpu(bare)) for _ in range(4 * options.rounds)]
    ours = median(with_bytecode for with_bytecode, _ in rounds) * 1000
    without = median(without_bytecode for _, without_bytecode in rounds) * 1000
    ratio = ours / without
    print(f"Its imports, CPU ms: {ours:.0f}, and {without:.0f} without bytecode ({ratio:.2f})")


if __name__ == "__main__":
    main()
