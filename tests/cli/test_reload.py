"""The handler's own process under `dev`: what a save starts, and what the handler can't stop."""

import os
import shutil
import signal
import subprocess

import psutil
import pytest

from tests.support.processes import dev
from tests.support.rig import wait_for

pytestmark = pytest.mark.slow
SAYS = "def handler(event, context):\n    print('says', words.WORD)\n"


def write(folder, **files):
    for name, text in files.items():
        (path := folder / f"{name.replace('__', '/')}.py").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


@pytest.mark.parametrize(
    ("spec", "imports", "words"),
    [
        ("shop.jobs.job", "from shop import words", "shop/words.py"),
        ("shop/jobs/job.py", "from .. import words", "shop/words.py"),
        (
            "shop/jobs/job.py",
            "import sys; sys.path.append('../../../lib'); import words",
            "../lib/words.py",
        ),
    ],
)
def test_the_new_code_runs_wherever_it_lies_and_however_it_is_saved(tmp_path, spec, imports, words):
    write(home := tmp_path / "my-packages", shop__jobs__job=f"{imports}\n{SAYS}")
    (path := (home / words).resolve()).parent.mkdir(exist_ok=True)
    path.write_text("WORD = 'one'")

    def in_place(word):
        path.write_text(f"WORD = '{word}'")

    def by_rename(word):
        (new := tmp_path / "new").write_text(f"WORD = '{word}'")
        os.utime(new, ns=(0, path.stat().st_mtime_ns))
        new.replace(path)

    def with_its_folder(word):
        shutil.copytree(path.parent, copy := tmp_path / "copy")
        (copy / path.name).write_text(f"WORD = '{word}'")
        shutil.rmtree(path.parent)
        copy.rename(path.parent)

    with dev("--handler", f"{spec}:handler", cwd=home) as server:
        server.expect("Loaded")
        for save, word in zip(
            (in_place, by_rename, with_its_folder, in_place),
            ["two", "six", "ten", "end"],
            strict=True,
        ):
            save(word)
            server.send("report.ready")
            assert server.expect(r"says \w+").endswith(word)


def test_what_loads_only_once_in_a_process_loads_again(tmp_path):
    code = "import sys\nassert not hasattr(sys, 'table'), 'already defined'\nsys.table = 1\n"
    write(tmp_path, job=f"{code}import words\n{SAYS}", words="WORD = 'one'")
    with dev("--handler", "job.py:handler", cwd=tmp_path) as server:
        server.expect("Loaded")
        write(tmp_path, words="WORD = 'two'")
        server.send("report.ready")
        server.expect("says two")


def test_a_missing_module_or_a_file_that_the_handler_reads_is_picked_up_at_once(tmp_path):
    code = "from lib import words\nwords.WORD = open('../word.txt').read()\n"
    write(tmp_path, src__job=code + SAYS, lib__other="")
    with dev("--handler", "src/job.py:handler", cwd=tmp_path) as server:
        server.expect("ImportError")
        write(tmp_path, lib__words="")
        server.expect("FileNotFoundError")
        for word in ("one", "two"):
            (tmp_path / "word.txt").write_text(word)
            server.expect("Reloaded")
        server.send("report.ready")
        server.expect("says two")


def test_a_sibling_module_wins_and_what_the_handler_creates_on_import_survives_a_reload(tmp_path):
    code = "import boto3, words\nboto3.client('secretsmanager').create_secret(Name='mine')\n"
    write(tmp_path, src__job=code + SAYS, src__words="WORD = 'one'", words="WORD = 'far'")
    (tmp_path / "src" / "__init__.py").touch()
    with dev("--handler", "src/job.py:handler", cwd=tmp_path) as server:
        server.send("report.ready", "--id", "a")
        server.expect("says one")
        write(tmp_path, src__words="WORD = 'two'")
        server.expect("Reloaded")
        server.send("report.ready", "--id", "a")
        server.expect("duplicate")


def test_a_save_lets_a_slow_event_finish_and_the_handlers_own_writes_cause_no_reload(tmp_path):
    slow = "open('made.py', 'w').close(); __import__('time').sleep(2)"
    write(tmp_path, job=ONCE.format(slow))
    with dev("--handler", "job.py:handler", cwd=tmp_path) as server:
        server.send("report.ready")
        assert "Reloaded" not in server.expect(" done ")
        server.send("report.ready")
        server.expect("begins")
        write(tmp_path, other="")
        server.expect("(?s) done .*Reloaded")
    assert (server.err.count("begins"), server.err.count("Reloaded")) == (2, 1)


ONCE = """\
import asyncio, os, re
from votinova_receiver import once

@once()
def handler(event):
    if event.type == "report.ready":
        print("begins")
        {}
    print("ends", event.type)
"""


@pytest.mark.parametrize(
    ("fault", "shown"),
    [
        ("raise asyncio.CancelledError", "CancelledError"),
        ("raise KeyboardInterrupt", "KeyboardInterrupt"),
        ("os._exit(3)", "exited with 3"),
        ("os.kill(os.getpid(), 9)", "signal 9"),
        ("os.nice(19); re.match('(a+)+b', 'a' * 99)", None),
    ],
)
def test_nothing_that_a_handler_does_stops_dev_or_loses_its_event(tmp_path, fault, shown):
    write(tmp_path, job=ONCE.format(fault))
    with dev("--handler", "job.py:handler", cwd=tmp_path) as server:
        server.send("report.ready")
        server.expect(shown or "begins")
        server.send("session.ended")
        if shown:
            server.expect("ends session.ended")
        write(tmp_path, job=ONCE.format("pass"))
        server.expect("ends report.ready")
        wait_for(lambda: "ends session.ended" in server.err)
    assert server.err.count("ends ") == 2


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_no_process_is_left_behind(tmp_path, how):
    helper = "import subprocess, sys; subprocess.run([sys.executable, 'detach.py'])"
    sleeper = "[sys.executable, '-c', 'import time; time.sleep(99)']"
    write(tmp_path, detach=f"import subprocess, sys; print('pid', subprocess.Popen({sleeper}).pid)")
    write(tmp_path, job=ONCE.format(f"{helper}; print('hangs'); re.match('(a+)+b', 'a' * 99)"))
    with dev("--handler", "job.py:handler", cwd=tmp_path) as server:
        server.send("report.ready")
        orphan = psutil.Process(int(server.expect(r"pid \d+").split()[-1]))
        server.expect("hangs")
        started = [orphan, *psutil.Process(server.process.pid).children(recursive=True)]
        server.process.send_signal(how)
        server.process.wait(30)
    assert len(started) == 3
    wait_for(lambda: not any(it.is_running() and it.status() != "zombie" for it in started), 10)


def test_breakpoint_reads_the_keyboard(tmp_path):
    write(tmp_path, job=ONCE.format("breakpoint()"))
    with dev("--handler", "job.py:handler", cwd=tmp_path, stdin=subprocess.PIPE) as server:
        server.send("report.ready", "--id", "mine")
        server.expect(r"\(Pdb\)")
        server.process.stdin.write(b"p event.delivery_id\nc\n")
        server.process.stdin.flush()
        server.expect(r"(?s)'test-mine'.*ends report.ready")


USES_AWS = """\
import boto3, botocore.config, io, socket, subprocess, sys
def handler(event, context):
    s3 = boto3.client("s3", endpoint_url="https://s3.us-east-1.amazonaws.com")
    s3.create_bucket(Bucket="mine")
    s3.upload_fileobj(io.BytesIO(b"kept"), "mine", event["id"])
    keys = [each["Key"] for each in s3.list_objects_v2(Bucket="mine")["Contents"]]
    print(len(keys), s3.get_object(Bucket="mine", Key=keys[0])["Body"].read())
    try:  # the flag keeps it from asking any server, should the guard be gone
        socket.getaddrinfo("sqs.us-east-1.amazonaws.com", 443, flags=socket.AI_NUMERICHOST)
    except OSError as error:
        print(error)
    subprocess.run([sys.executable, "-c", "import os; print(os.environ['AWS_ENDPOINT_URL'])"])
"""


def test_aws_is_emulated_for_any_client_and_outlasts_a_reload(tmp_path):
    # Were the hook gone, the proxy would keep the call on this machine.
    closed = "config=botocore.config.Config(proxies={'https': 'http://127.0.0.1:9'}), endpoint_url"
    write(tmp_path, job=(code := USES_AWS.replace("endpoint_url", closed)))
    with dev("--handler", "job.py:handler", cwd=tmp_path) as server:
        server.send("report.ready")
        server.expect("1 b'kept'\n`dev` lets no call reach.*\nhttp://127.0.0.1:9")
        write(tmp_path, job=code + "\n")
        server.expect("Reloaded")
        server.send("report.ready")
        server.expect("2 b'kept'")
