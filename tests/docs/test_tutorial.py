"""Follows docs/tutorial.md in an empty folder, up to the synth."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest

from tests.support.pages import blocks
from tests.support.processes import dev, run
from tests.support.rig import UNVALIDATED
from tests.support.synth import only, rule_of

PAGE = "docs/tutorial.md"


@pytest.mark.slow
def test_the_tutorials_steps_work_from_writing_a_handler_to_subscribing_it(tmp_path):
    consumer, broken, mended, test, app = blocks(PAGE, "python")
    serve, simulate, send = (shlex.split(each)[1:] for each in blocks(PAGE, "sh")[1:4])
    (file := tmp_path / "src" / "reports.py").parent.mkdir()
    file.write_text(consumer)

    def change_the_last_line(line):
        file.write_text("".join(consumer.splitlines(keepends=True)[:-1]) + "    " + line)

    with dev(*serve[1:], cwd=tmp_path) as server:
        assert run(*simulate, "--url", server.url).returncode == 0
        # Another thread shows the skipped and repeated deliveries, at any point between these.
        server.expect("(?s)is ready.* done ")
        change_the_last_line(broken)
        server.expect("Reloaded")
        run(*send, "--url", server.url)
        server.expect("KeyError: 'title'")
        change_the_last_line(mended)
        server.expect("(?s)is ready.* done ")
    assert len(re.findall(r'is ready(?!")', server.err)) == 2  # a traceback quotes the line too

    (tmp_path / "test_reports.py").write_text(test)
    (tmp_path / "app.py").write_text(app)
    assert b"1 passed" in subprocess.check_output(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, env={}
    )
    [settings] = blocks(PAGE, "json")
    context = json.dumps(json.loads(settings)["context"])
    environment = os.environ | UNVALIDATED | {"CDK_OUTDIR": "out", "CDK_CONTEXT_JSON": context}
    subprocess.run([sys.executable, "app.py"], cwd=tmp_path, env=environment, check=True)
    template = json.loads((tmp_path / "out" / "VotinovaReceiver.template.json").read_text())
    assert rule_of(template, "Reports")[1]["EventPattern"]["detail-type"] == ["report.ready"]
    assert only(template, "SNS::Subscription")["Endpoint"] == "you@example.com"
