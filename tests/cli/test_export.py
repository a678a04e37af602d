import csv
import json
import re

import pytest

from tests.support.memory_aws import error
from tests.support.rig import body_of
from votinova_cli.deliveries import export


def test_json_has_the_parsed_body_with_its_numbers_unchanged(cli, deployed):
    body = '{"event":"x",\r\n\t"big":1e400,"n":1.10,"text":"é🎉\u2028\x9b\\n"}'
    deployed.post("a", body.encode()), deployed.post("b", b"?")
    deployed.post("c", b'{"a":1}')
    done = cli("deliveries", "list", "--json")
    assert done.column("data") == [{"a": 1}, None, json.loads(body)]
    assert '"big":1e400,"n":1.10' in done.out
    assert done.out.isascii()


def exported(cli, path, *more):
    assert cli("deliveries", "list", "--csv", str(path), *more).code == 0
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))[::-1]


PLAIN = ["68b2e3d4c5f607182930a5bc", "d-01", 'Été, "投票"\n🎉', "a=b", "192.0.2.7", "marketing"]
FORMULAS = ["=1+1", "+1", "-2+3", "@SUM(A1)", "\t=1", " =1", "\uff1d1"]
NOT_TEXT = ["007", "1e5", "12345678901234567890", "1-2", "MARCH1", "10%", "TRUE", "#N/A", "'quoted"]


def test_a_spreadsheet_gets_text_and_never_a_formula(cli, deployed, tmp_path):
    texts = [*PLAIN, *FORMULAS, *NOT_TEXT, "a;=1+1", "a\n=1+1"]
    for number, text in enumerate(texts):
        deployed.post(f"={number}", body_of(text, session_id=text))
    rows = exported(cli, tmp_path / "out.csv")
    cells = [row["session_id"] for row in rows]
    assert cells[: len(PLAIN)] == PLAIN
    assert all(cell.startswith("'") for cell in cells[len(PLAIN) : -2])
    assert [cell.replace("'", "") for cell in cells] == [text.replace("'", "") for text in texts]
    assert rows[0]["body"] == body_of(PLAIN[0], session_id=PLAIN[0]).decode()
    for cell in (cell for row in rows for cell in row.values()):
        assert not re.search(r"(^|[;\t\n])\s*[-=+@]", cell)


def test_a_long_body_runs_on_into_further_cells(cli, deployed, tmp_path):
    deployed.post("long", body := body_of("x", text="é" * 50_000))
    [row] = exported(cli, tmp_path / "out.csv")
    assert max(map(len, row[None])) < 32_767
    assert row["body"] + "".join(row[None]) == body.decode()


def test_a_failed_export_leaves_the_earlier_file(cli, deployed, tmp_path, break_call):
    (path := tmp_path / "out.csv").write_text("earlier")
    assert "Can't write" in cli("deliveries", "list", "--csv", str(tmp_path / "no" / "x.csv")).err
    break_call("Query", error("InternalFailure"))
    assert cli("deliveries", "list", "--csv", str(path)).code == 2
    assert [each.read_text() for each in tmp_path.iterdir()] == ["earlier"]


@pytest.mark.parametrize("arguments", [["--csv", "x", "--json"], ["--csv", "--all"], ["--csv", ""]])
def test_csv_needs_a_file_and_no_json(cli, arguments):
    done = cli("deliveries", "list", *arguments)
    assert (done.code, "--csv" in done.err) == (2, True)


def test_an_export_to_an_existing_file_keeps_its_link_and_permissions(cli, deployed, tmp_path):
    deployed.post()
    (path := tmp_path / "private.csv").touch(0o600)
    (link := tmp_path / "link.csv").symlink_to(path)
    assert len(exported(cli, link)) == 1
    assert (link.is_symlink(), path.stat().st_mode & 0o777) == (True, 0o600)


def test_a_run_of_line_breaks_is_read_once_and_not_again_from_each():
    assert export._FORMULA.search("a" + "\n" * 5000, 1)[0] == "\n" * 5000
    assert list(export._cells("a\n\n =1")) == ["a\n'\n' =1"]
