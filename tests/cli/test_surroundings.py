"""What a handler finds around it under `dev`, whatever the machine has."""

import json
import os
import re
import socket
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from tests.support.processes import dev, run
from tests.support.rig import COMMAND
from votinova_shared.zips.location import Location

pytestmark = pytest.mark.slow


def outcome(tmp_path, source, events=1, **shell):
    """What the handler prints after "saw", as JSON."""
    (folder := tmp_path / "src").mkdir(exist_ok=True)
    (folder / "main.py").write_text(f"import json, os, subprocess, sys, time\n{source}")
    with dev("--handler", "src/main.py:handler", cwd=tmp_path, env=os.environ | shell) as server:
        for _ in range(events):
            server.send("report.ready")
            printed = server.expect(r"\S+ (done|failed) .*\n")
            assert " done " in printed, server.err
    return json.loads(printed.partition("saw ")[2].splitlines()[0])


def test_the_handler_has_lambdas_folder_variables_time_zone_and_encoding(tmp_path):
    for folder, name, content in (("src", "letter.txt", "Grüße"), ("lib", "shared.py", "")):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / name).write_text(content, encoding="utf-8")
    source = """
import locale, shared
locale.setlocale(locale.LC_ALL, "")
def handler(event, context):
    seen = [open("letter.txt").read(), time.localtime().tm_gmtoff, context.log_stream_name]
    print("saw", json.dumps([*seen, dict(os.environ)]))
"""
    machine = {"TZ": "JST-9", "LC_ALL": "POSIX", "PYTHONUTF8": "0", "PYTHONPATH": "lib"}
    machine["PYTHONPATH"] += os.pathsep + os.environ.get("PYTHONPATH", "lib")
    letter, offset, stream, variables = outcome(tmp_path, source, **machine)
    assert (letter, offset, stream) == ("Grüße", 0, variables["AWS_LAMBDA_LOG_STREAM_NAME"])
    assert variables["LAMBDA_TASK_ROOT"] == str(tmp_path / "src")
    assert (variables["_HANDLER"], variables["AWS_LAMBDA_FUNCTION_NAME"]) == (
        "main.handler",
        "local",
    )
    assert variables["_X_AMZN_TRACE_ID"].startswith("Root=1-")


def test_the_users_variables_arrive_and_any_profile_leads_to_the_emulator(tmp_path):
    source = """
os.environ["AWS_PROFILE"] = "work"  # as a .env file would
import boto3
def handler(event, context):
    boto3.client("s3").create_bucket(Bucket=os.environ["AWS_PROFILE_PICTURES"])
    named = boto3.Session(profile_name="other")
    listed = named.client("s3", endpoint_url=os.environ.get("AWS_ENDPOINT_URL")).list_buckets()
    print("saw", json.dumps([listed["Buckets"][0]["Name"], os.environ["AWS_ACCESS_KEY_ID"]]))
"""
    shell = {
        "AWS_PROFILE_PICTURES": "reports",
        "AWS_ACCESS_KEY_ID": "theirs",
        "AWS_PROFILE": "gone",
    }
    assert outcome(tmp_path, source, **shell) == ["reports", "local"]


def test_a_program_that_the_handler_starts_gets_a_closed_port_as_its_aws_endpoint(tmp_path):
    source = """
def handler(event, context):
    code = "import os; print(os.environ.get('AWS_ENDPOINT_URL'))"
    printed = subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"A": "b"})
    print("saw", json.dumps(printed.decode().strip()))
"""
    assert outcome(tmp_path, source, AWS_ENDPOINT_URL="http://127.0.0.1:1") == "http://127.0.0.1:9"


def test_the_handlers_forks_may_open_files_and_exit(tmp_path):
    source = """
def handler(event, context):
    forks = []
    for number in range(4):
        if not (pid := os.fork()):
            for file in range(50):
                open(f"{os.path.dirname(__file__)}/out-{os.getpid()}-{file}", "w").close()
            sys.exit(number)
        forks.append(pid)
    print("saw", [os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) for pid in forks])
"""
    assert outcome(tmp_path, source, events=2) == [0, 1, 2, 3]


def test_dev_ends_quietly_when_its_reader_leaves():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([COMMAND, "dev", "--port", "0", "--json"], **pipes) as process:
        try:
            url = process.stderr.readline().split()[-1]
            process.stdout.close()
            run("send", "report.ready", "--url", url)
            process.wait(30)
            assert "BrokenPipe" not in process.stderr.read()
        finally:
            process.kill()


@pytest.mark.parametrize("words", ["demo", "--version", "--help"])
def test_every_command_ends_quietly_when_its_reader_leaves(words):
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([COMMAND, words], stdout=writing, stderr=subprocess.PIPE, text=True)
    os.close(writing)
    assert done.stderr == ""


@pytest.mark.parametrize(
    ("spec", "source", "root"),
    [
        ("src/shop/main.py:f", "import json", "src/shop"),
        ("src/shop/main.py:f", '"""\nfrom ./letter.txt"""', "src/shop"),
        ("src/shop/main.py:f", "from . import words", "src"),
        ("src/shop/main.py:f", "from shop import words", "src"),
        ("shop.main:f", "", "src"),
    ],
)
def test_dev_finds_the_root_of_the_handlers_zip(tmp_path, monkeypatch, spec, source, root):
    (package := tmp_path / "src" / "shop").mkdir(parents=True)
    (package / "__init__.py").touch()
    (package / "main.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", "src")
    assert Location(*spec.split(":"), tmp_path).root == tmp_path / root


@pytest.mark.parametrize(("options", "seconds"), [((), 30), (("--timeout", "3"), 3)])
def test_the_handler_has_a_consumer_functions_timeout_unless_another_is_given(
    tmp_path, options, seconds
):
    source = "def handler(event, context): print('left', context.get_remaining_time_in_millis())"
    (tmp_path / "main.py").write_text(source)
    with dev("--handler", "main.py:handler", *options, cwd=tmp_path) as server:
        server.send("report.ready")
        left = int(server.expect(r"left \d+\n").split()[-1])
    assert seconds - 2 < left / 1000 <= seconds


def test_dev_names_what_works_locally_and_would_fail_on_lambda(tmp_path):
    (source := tmp_path / "src").mkdir()
    for file in (tmp_path / "outside.py", source / "calendar.py", source / "made.py"):
        file.touch()
    (tmp_path / ".gitignore").write_text("made.py")
    (source / "main.py").write_text("import boto3, made, outside, yaml\nhandler = print")
    with dev("--handler", "src/main.py:handler", cwd=tmp_path) as server:
        hidden, outside, ignored = re.findall("Warning: (.*)", server.expect("Loaded"))
    assert hidden.startswith("src/calendar.py would hide")
    assert re.search(r"made\.py .*git ignores", ignored)
    assert 'root="."' in outside


def test_without_git_dev_warns_and_still_runs_the_handler(tmp_path, monkeypatch):
    (tmp_path / ".gitignore").write_text("*.env")
    (tmp_path / "main.py").write_text("handler = print")
    monkeypatch.setenv("PATH", str(tmp_path))
    with dev("--handler", "main.py:handler", cwd=tmp_path) as server:
        assert "Install git" in server.expect("Loaded")


def test_the_root_option_sets_the_root_of_the_handlers_zip(tmp_path):
    (jobs := tmp_path / "src" / "acme" / "jobs").mkdir(parents=True)
    (jobs.parent / "db.py").touch()
    (jobs / "lms.py").write_text("import acme.db, os\nf = lambda *_: print(__name__, os.getcwd())")
    with dev("--handler", "src/acme/jobs/lms.py:f", "--root", "src", cwd=tmp_path) as server:
        server.send("report.ready")
        server.expect(f"acme.jobs.lms {tmp_path / 'src'}")
    assert "Warning" not in server.err


def test_dev_says_where_to_install_a_package_that_this_machine_lacks(tmp_path):
    (tmp_path / "main.py").write_text("import not_installed")
    with dev("--handler", "main.py:handler", cwd=tmp_path) as server:
        server.expect(f"packages come from {re.escape(sys.prefix)}")


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has all of 127.0.0.0/8")
@pytest.mark.parametrize(("options", "is_open"), [((), False), (("--host", "127.0.0.2"), True)])
def test_dev_listens_on_another_address_only_if_asked(options, is_open):
    with dev(*options) as server, socket.socket() as connection:
        assert (connection.connect_ex(("127.0.0.2", urlsplit(server.url).port)) == 0) == is_open
