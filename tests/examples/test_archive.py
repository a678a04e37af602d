import json
import sqlite3

from examples.archive.app import ArchiveStack
from tests.support.pages import blocks
from tests.support.synth import default_stack, flat, only, resources, rule_of, template
from votinova_receiver.testing import make_event


def test_the_rule_feeds_a_stream_that_writes_lines():
    receiver = default_stack().receiver
    document = template(ArchiveStack(receiver.node.root, "Archive", receiver))
    [stream] = resources(document, "KinesisFirehose::DeliveryStream")
    assert flat(rule_of(document, "Archive")[1]["Targets"][0]["Arn"]) == f"<{stream}>"
    assert "AppendDelimiterToRecord" in json.dumps(
        only(document, "KinesisFirehose::DeliveryStream")
    )


def test_the_query_drops_duplicates():
    """SQLite speaks the same SQL here, but for one function's name."""
    first, second = (make_event("report.ready", delivery_id=name, session_id="s") for name in "ab")
    again = make_event("report.ready", delivery_id="a", session_id="s", replay_id="r1")
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE votinova_lines (line TEXT)")
    lines = [[json.dumps(each)] for each in (first, second, first, again)]
    database.executemany("INSERT INTO votinova_lines VALUES (?)", lines)
    query = blocks("examples/archive/README.md", "sql")[1].replace(
        "json_extract_scalar", "json_extract"
    )
    assert sorted(row[:4] for row in database.execute(query)) == [
        ("test", name, "report.ready", "s") for name in "ab"
    ]
