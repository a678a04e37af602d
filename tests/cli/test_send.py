import pytest

from tests.support.rig import SECRET, ids
from votinova_cli.sending import http

STACK = ("--stack", "VotinovaReceiver")


def test_send_learns_url_and_secret_from_the_stack_and_asks_first(cli, deployed):
    for answer in (b"", b"n\n"):
        declined = cli("send", "session.ended", *STACK, stdin=answer)
        assert declined.code == 2
        assert "Account 123456789012, region us-east-1, stack VotinovaReceiver" in declined.err
        assert "Real subscribers" in declined.err
    assert deployed.rows() == []
    assert cli("send", "session.ended", *STACK, "--id", "real-id", stdin=b"y\n").code == 0
    assert ids(deployed.take_events()) == ["test-real-id"]


def test_without_options_send_goes_to_dev_if_dev_is_running(cli, deployed, monkeypatch):
    monkeypatch.setattr(http, "PORT", int(deployed.url.split(":")[2].partition("/")[0]))
    sent = cli("send", "report.ready", "--secret", SECRET, "--json")
    assert (sent.column("answer"), sent.err) == (["accepted"], "")
    monkeypatch.setattr(http, "PORT", 9)
    assert "stack VotinovaReceiver" in cli("send", "report.ready", "--yes").err


@pytest.mark.parametrize(
    "saved",
    [
        b'{"title": "\xc3\xa9"}',
        b'\xef\xbb\xbf{\r\n  "title": "\xc3\xa9",\r\n  "event": "x"\r\n}\r\n',
    ],
)
def test_send_reads_data_from_a_file_however_an_editor_saved_it(cli, deployed, tmp_path, saved):
    (tmp_path / "body.json").write_bytes(saved)
    sent = cli("send", "x", "--data", f"@{tmp_path}/body.json", *STACK, "--yes")
    assert "not in Votinova's catalogue" in sent.err
    assert deployed.rows()[0].body.decode() == '{"event":"x","title":"é"}'


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--data", "@missing.json"], "missing.json: No such file"),
        (["--data", "@utf16.json"], "utf16.json is not UTF-8"),
        (["--data", "{'a': 1}"], "JSON: Expecting property name"),
        (["--data", '{"a": NaN}'], "not valid JSON"),
        (["--data", "[]"], "must be a JSON object"),
        (["--data", '{"event": "report.ready"}'], "but you named"),
        (["--id", "a b"], "visible ASCII"),
        (["--url", "ftp://127.0.0.1"], "is not a URL"),
        (["--url", "http://127.0.0.1:9/"], "Can't reach"),
    ],
)
def test_bad_input_names_its_cause(cli, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "utf16.json").write_text("{}", encoding="utf-16")
    done = cli("send", "session.ended", *arguments)
    assert (done.code, done.err.count("\n")) == (2, 1)
    assert cause in done.err


def test_send_gives_the_id_as_stored_and_the_other_spelling_gets_a_hint(cli, deployed):
    sent = cli("send", "report.ready", "--id", "first", "--url", deployed.url, "--secret", SECRET)
    assert "report.ready  test-first" in sent.out
    assert "starts with test-" in cli("deliveries", "show", "first").err
    assert cli("replay", "first", "--yes").code == 1
