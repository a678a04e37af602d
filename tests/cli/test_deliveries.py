import pytest

from tests.support.memory_aws import error
from tests.support.rig import body_of, ids
from votinova_cli.deliveries import bulk
from votinova_receiver.times import iso, millis

CALLER = "arn:aws:sts::123456789012:user/moto"


def listed(cli, *filters):
    return cli("deliveries", "list", "--json", *filters).column("delivery_id")


def test_each_filter_lists_only_the_deliveries_that_match(cli, deployed):
    deployed.now -= 3 * 3600
    deployed.post("old", body_of("question.closed", session_id="a"))
    first_version = deployed.ledger.get("old").secret_version
    deployed.now += 3 * 3600
    middle = iso(millis(deployed.now))
    deployed.rotate("whsec_new")
    deployed.post("new", body_of("question.activated", session_id="b"), secret="whsec_new")
    deployed.post("held", b"?", secret="whsec_new")
    with deployed.failing("PutEvents"):
        deployed.post("pending", body_of("session.ended", session_id="a"), secret="whsec_new")

    assert listed(cli) == ["pending", "held", "new", "old"]
    assert listed(cli, "--limit", "2") == ["pending", "held"]
    assert (
        listed(cli, "--since", "2h") == listed(cli, "--since", middle) == ["pending", "held", "new"]
    )
    assert listed(cli, "--until", middle[:-1]) == ["old"]
    assert listed(cli, "--event", "question.*") == ["new", "old"]
    assert listed(cli, "--event", "session.ended", "--event", "question.closed") == [
        "pending",
        "old",
    ]
    assert listed(cli, "--state", "held") == ["held"]
    assert listed(cli, "--session", "a") == ["pending", "old"]
    assert listed(cli, "--session", "a", "--state", "published") == ["old"]
    assert listed(cli, "--secret-version", first_version) == ["old"]
    assert "pass --limit 0" in cli("deliveries", "list", "--limit", "3").err
    assert "nearest is session.ended" in cli("deliveries", "list", "--event", "sesion.ended").err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["list", "--since", "01/02/2026"], "is not a time"),
        (["list", "--since", "1h", "--until", "2h"], "later than"),
        (["discard", "--session", ""], "can't be empty"),
        (["discard", "--yes"], "Say which rows"),
        (["release", "x", "--since", "1h"], "not both"),
    ],
)
def test_a_bad_selection_exits_2_and_names_its_cause(cli, arguments, cause):
    done = cli("deliveries", *arguments)
    assert done.code == 2
    assert cause in done.err


def test_a_senders_text_stays_text(cli, deployed):
    nasty = "\x1b[2J\x9b[bold]:smile:[/x]\u202e\r"
    deployed.post("[link=x]$(id)", body_of(nasty, session_id=nasty))
    deployed.post("[link=x]$(id)", b"\x1b]0;title\x07\xff".decode("latin-1").encode())
    runs = [
        cli("deliveries", "list"),
        cli("deliveries", "list", "--json"),
        cli("deliveries", "show", "[link=x]$(id)"),
        cli("status"),
    ]
    for done in runs:
        assert done.out.replace("\n", "").isprintable()
        assert "[link=x]$(id)" in done.out
    assert "\\x1b[2J\\x9b[bold]:smile:[/x]\\u202e\\r" in runs[0].out
    assert "'[link=x]$(id)~" in runs[2].out


def test_long_ids_fit_a_terminal_of_80_columns(cli, deployed, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    name = "263d2894-cb5f-4972-ac89-e60720fb1e3f"
    deployed.post(name, body_of("presentation.import.completed"))
    deployed.post(name, body_of("question.results.finalized"))
    lines = cli("deliveries", "list").out.splitlines()[1:]
    assert [(name in line, len(line) <= 80) for line in lines] == [(True, True)] * 2


@pytest.fixture
def held(deployed):
    """One row of each kind, and the refs that name them."""
    deployed.post("real")
    captured = int(deployed.now)
    deployed.now += 60
    deployed.post("twin", timestamp=captured)
    deployed.post("real", body_of("session.paused"))
    deployed.post("garbled", b"?")
    with deployed.refusing_entries("MalformedDetail"):
        deployed.post("rejected")
    deployed.take_events()
    return {row.reason: row.ref for row in deployed.rows("held")}


def test_show_gives_a_held_rows_reason_source_body_and_release_command(cli, held):
    story = cli("deliveries", "show", "twin").out
    for fact in ("replay.", "First id", "192.0.2.7", f"release '{held['replay']}'", '{"event":'):
        assert fact in story
    assert cli("deliveries", "show", "real", "--json").column("state") == ["published", "held"]
    assert cli("deliveries", "show", held["conflict"], "--json").column("reason") == ["conflict"]
    assert "never got a 200" in cli("deliveries", "show", "nobody").err


def test_release_publishes_under_a_free_id_or_with_a_suffix(cli, deployed, held):
    assert cli("deliveries", "release", "--all", "--dry-run", "--json").column("reason") == [
        "replay",
        "conflict",
        "rejected",
    ]
    assert cli("deliveries", "release", "--all", stdin=b"no\n").code == 2
    assert deployed.take_events() == []

    done = cli("deliveries", "release", "--all", stdin=b"y\n")
    assert (done.code, done.out) == (0, "Released 3 held rows.\n")
    assert "Leaving out 1 row" in done.err
    assert ids(deployed.take_events()) == ["twin", held["conflict"], "rejected"]
    [story] = cli("deliveries", "show", "twin", "--json").json[:1]
    assert [(each["action"], each["by"]) for each in story["history"]] == [("released", CALLER)]

    assert deployed.post("twin") == (200, "duplicate")
    assert deployed.post("real", body_of("session.paused")) == (200, "held")
    assert sorted(row.reason for row in deployed.rows("held")) == ["unroutable"]


def test_a_release_that_cant_publish_is_left_to_the_sweeper(cli, deployed, held, break_call):
    break_call("PutEvents", error("InternalFailure"))
    assert "the sweeper will keep trying" in cli("deliveries", "release", "twin", "--yes").err
    deployed.sweep_later(3600)
    assert ids(deployed.take_events()) == ["twin"]


def test_a_release_after_a_resend_got_in_publishes_nothing(cli, deployed, held):
    assert deployed.post("twin") == (200, "accepted")
    assert "isn't published twice" in cli("deliveries", "release", "twin", "--yes").err
    assert ids(deployed.take_events()) == ["twin"]
    assert "replay" not in [row.reason for row in deployed.rows("held")]


def test_every_failure_is_reported_and_the_rest_goes_on(cli, deployed, held):
    done = cli("deliveries", "release", "garbled", "nobody", "twin", "--yes", "--json")
    assert done.code == 1
    assert done.column("result") == ["failed", "failed", "released"]


def test_a_rejected_row_can_be_released_unless_it_is_damaged(cli, deployed):
    with deployed.failing("PutEvents", "ValidationException"):
        deployed.post("intact"), deployed.post("damaged")
    item = deployed.ledger.get("damaged").encode() | {"body": {"B": b"?"}}
    deployed.dynamodb.put_item(TableName="local", Item=item)
    done = cli("deliveries", "release", "intact", "damaged", "--yes", "--json")
    assert dict(zip(done.column("id"), done.column("result"), strict=True)) == {
        "intact": "released",
        "damaged": "failed",
    }
    assert ids(deployed.take_events()) == ["intact"]
    row = deployed.ledger.get("intact")
    assert (row.state, row.reason, row.error) == ("published", None, "")
    assert deployed.post("intact") == (200, "duplicate")


def test_show_gives_a_pending_rows_last_error(cli, deployed):
    with deployed.failing("PutEvents", "AccessDeniedException"):
        deployed.post()
    assert "AccessDeniedException" in cli("deliveries", "show", "d1").out


def test_discard_settles_only_held_rows_and_publishes_nothing(cli, deployed, held):
    assert cli("deliveries", "discard", "real", "--yes").out == "Discarded 1 held row.\n"
    assert deployed.ledger.get("real").state == "published"
    assert cli("deliveries", "discard", "--since", "1h", "--yes").out == "Discarded 3 held rows.\n"
    assert all(row.expires_at and CALLER in row.history[0] for row in deployed.rows("discarded"))
    assert deployed.post("garbled", b"?") == (200, "held")
    assert deployed.rows("held") == deployed.take_events() == []


@pytest.mark.parametrize("command", ["deliveries discard", "deliveries release", "replay"])
@pytest.mark.parametrize("age", [-700, 60], ids=["new", "late in the index"])
def test_a_row_that_shows_up_after_the_count_is_left_alone(
    cli, deployed, monkeypatch, command, age
):
    def arrive(name):
        deployed.post(name, body_of("first", name=name))
        deployed.post(name, body_of("conflict", name=name))

    def meanwhile(question, yes):
        deployed.now -= age
        arrive("unconfirmed")

    arrive("confirmed")
    monkeypatch.setattr(bulk, "confirm", meanwhile)
    done = cli(*command.split(), "--all", "--json")
    assert [name.partition("~")[0] for name in done.column("id")] == ["confirmed"]


@pytest.mark.parametrize("verb", ["discard", "release"])
def test_release_and_discard_say_that_they_only_settle_held_rows(cli, deployed, verb):
    assert cli("deliveries", verb, "--state", "held", "--yes").code == 2
    deployed.post("a", body_of("session.ended", session_id="s"))
    assert f"no held rows to {verb}" in cli("deliveries", verb, "--session", "s").err
