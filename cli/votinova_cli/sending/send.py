"""The commands `send` and `simulate`, which send made-up deliveries to a receiver."""

import json
import random
import socket
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from botocore.exceptions import ProfileNotFound
from typer import Argument, Option

from votinova_receiver.functions.request import DELIVERY_ID
from votinova_receiver.protocol.contract import CATALOGUE, FAILURES_BEFORE_PAUSE, TEST_ID_PREFIX
from votinova_receiver.signing_keys import parse_secret

from .. import options as o
from ..deployed.deployment import StackChoice, find, open_session
from ..errors import UserError
from ..terminal import STYLES, confirm, count, print_json, print_note, print_result, text
from . import http
from .votinova import Arrival, Recipient, Reply, make_delivery, plan

PLAYING_SECONDS = 2  # `simulate` pauses for this long in total, so that its output can be followed
MEANINGS = {
    "accepted": "Stored in the ledger, and on its way to the bus.",
    "duplicate": "This id is already stored with the same body, so nothing more happens.",
    "held": "Stored but not published. The delivery's row in the ledger says why.",
    "bad_signature": "Pass the receiver's key with --secret or VOTINOVA_SECRET.",
    "no_secret": "The receiver has no signing key yet. Store one with `secret set`.",
    "": "That answer isn't the receiver's. Check the URL. A 429 means the route was throttled.",
}


@dataclass(frozen=True, kw_only=True)
class SendChoice:
    url: Annotated[o.Text, Option("--url", metavar="URL", help="The URL to send to.")] = None
    secret: Annotated[o.Text, Option(envvar="VOTINOVA_SECRET", help="The key to sign with.")] = None
    yes: o.Yes = False
    stack: StackChoice

    def recipient(self, what: str) -> Recipient:
        """Decide where to send and which key to sign with.

        Unless the recipient is on this machine, ask the user to confirm sending `what`.
        """
        secret = self._given_secret()
        url = self.url
        has_stack_option = any(vars(self.stack).values())
        if url is None and not has_stack_option and _dev_is_running():
            url = http.url(http.PORT)
        is_real = url is None or not http.is_loopback(http.check_url("--url", url))
        if url is None:
            deployment = find(self.stack)
            print_note(deployment.title, "dim")
            url = deployment.manifest.url
            secret = secret or deployment.signing_key()
        if is_real and not secret:
            raise UserError(
                "No secret for that URL. Set VOTINOVA_SECRET, or use --stack, not --url."
            )
        if is_real:
            confirm(f"Real subscribers will act on {what}. Go ahead?", self.yes)
        return Recipient(url, secret or http.SECRET, self._ca_bundle(url))

    def _given_secret(self) -> str | None:
        if self.secret is None:
            return None
        secret = parse_secret(self.secret)
        if not secret:
            raise UserError("The secret is blank. Check --secret and VOTINOVA_SECRET.")
        return secret

    def _ca_bundle(self, url: str) -> str | None:
        if not url.lower().startswith("https:"):
            return None
        try:
            return http.trust(open_session(self.stack))
        except ProfileNotFound:
            # The AWS profile only supplies an optional CA bundle. A missing profile is an error
            # only if the user passed --profile.
            if self.stack.profile:
                raise
            return None


def _dev_is_running() -> bool:
    with socket.socket() as connection:
        connection.settimeout(0.5)
        return connection.connect_ex((http.HOST, http.PORT)) == 0


@o.examples(
    "send session.started",
    """send session.ended --data '{"session_id": "abc"}' --id d1""",
    "send report.ready --data @body.json --stack MyStack",
)
def send(
    *,
    event: Annotated[
        str, Argument(metavar="EVENT", help="The event type, such as session.started.")
    ],
    data: Annotated[
        o.Text,
        Option(
            metavar="JSON|@FILE", help="The body's fields other than `event`, as a JSON object."
        ),
    ] = None,
    id: Annotated[
        o.Text, Option("--id", metavar="ID", help="The delivery id. Default: a new id.")
    ] = None,
    as_json: o.Json = False,
    to: SendChoice,
) -> bool:
    """Sign and send one made-up delivery.

    Choose the destination with --url, or with options such as --stack and --profile. Without any of
    these, the command looks for a local `dev` server on the default port. If none is running, it
    uses the default stack. The command asks before it sends anything beyond this machine.

    Exits 1 unless the answer is 200.
    """
    if not event.isprintable() or not event:
        raise UserError(f"{event!r} is not an event type. Try session.started.")
    if id is not None and not DELIVERY_ID.fullmatch(id):
        raise UserError("--id must be 1 to 256 visible ASCII characters, without spaces.")
    fields = None if data is None else _read_data(data)
    if fields and fields.get("event", event) != event:
        raise UserError(f"--data has the event {fields['event']!r}, but you named {event!r}.")
    o.warn_if_unknown(event, CATALOGUE)
    if id is not None:
        # The prefix marks the delivery as a test, and avoids a clash with a real delivery's id.
        id = TEST_ID_PREFIX + id.removeprefix(TEST_ID_PREFIX)
    delivery = make_delivery(event, fields, id)

    recipient = to.recipient(f"this made-up {event}")
    answer = delivery.send(recipient, time.time())
    if as_json:
        result = {"status": answer.status, "answer": answer.word, "message": answer.message}
        print_json({"delivery_id": delivery.id, "url": recipient.url} | result)
    else:
        print_result(f"POST {recipient.url}", "dim")
        verdict = text(answer, STYLES.get(answer.word, "red"))
        print_result(verdict + text(f"  {event}  {delivery.id}"))
        for line in _explained(answer):
            print_result(line)
    return answer.status == 200


def _explained(answer: Reply) -> list[str]:
    return [line for line in (answer.message, MEANINGS.get(answer.word)) if line]


def _read_data(option: str) -> dict[str, Any]:
    """Return the JSON object that `--data` gives, either inline or as @FILE."""
    what = "--data"
    source = option
    if option.startswith("@"):
        what = option[1:]
        try:
            source = o.decode(Path(what).expanduser().read_bytes(), what)
        except OSError as error:
            raise UserError(f"Can't read {what}: {error.strerror}.") from None
    try:
        data = json.loads(source)
        # `json.loads` accepts NaN and lone surrogates, which aren't valid in a webhook's body.
        # Encoding the data again raises ValueError for both.
        json.dumps(data, allow_nan=False, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise UserError(f"{what} is not valid JSON: {error}.") from None
    if not isinstance(data, dict):
        raise UserError(f'{what} must be a JSON object, such as {{"session_id": "abc"}}.')
    return data


@o.examples("simulate --chaos --sessions 5 --seed 7", "simulate --stack MyStack")
def simulate(
    *,
    sessions: Annotated[
        int, Option(min=1, max=10_000, help="How many sessions to simulate at the same time.")
    ] = 1,
    questions: Annotated[
        int, Option(min=0, max=200, help="How many questions each session has.")
    ] = 3,
    chaos: Annotated[bool, Option("--chaos", help="Add duplicates and late retries.")] = False,
    seed: Annotated[
        int | None,
        Option(help="The random seed. The same seed sends the same ids in the same order."),
    ] = None,
    session: Annotated[
        o.Text, Option(metavar="ID", help="The session's id. Default: a new id.")
    ] = None,
    as_json: o.Json = False,
    to: SendChoice,
) -> bool:
    """Send the deliveries of whole made-up sessions.

    The destination is chosen as for `send`. The command asks before it sends anything beyond this
    machine. In each request body, all ids except session_id are placeholders.

    Exits 1 if any delivery was never answered with 200.
    """
    if session == "" or (session and sessions > 1):
        raise UserError(
            "--session must not be empty. It names one session, so --sessions must be 1."
        )
    seed = random.randrange(1_000_000) if seed is None else seed
    attempts = plan(sessions, questions, chaos, seed, session)
    ids = {attempt.delivery.id for attempt in attempts}
    recipient = to.recipient(f"{len(ids):,} made-up deliveries")
    print_note(f"POST {recipient.url}", "dim")
    print_note(f"Playing {count(sessions, 'session')} with --seed {seed}.")
    session_ids = dict.fromkeys(attempt.session_id for attempt in attempts)
    labels = {}
    for number, session_id in enumerate(session_ids, 1):
        labels[session_id] = f" #{number}" if sessions > 1 else ""
        print_note(f"Session{labels[session_id]}: {session_id}")
    print_note(
        "Votinova documents only the body fields event and session_id. The other fields here are "
        "illustrative, so don't rely on them.",
        "dim",
    )

    answers: list[Reply] = []
    missing = set(ids)
    width = len(str(len(attempts)))
    try:
        for attempt, answer in _play(attempts, recipient):
            answers.append(answer)
            if answer.status == 200:
                missing.discard(attempt.delivery.id)
            position = f"{len(answers):>{width}}/{len(attempts)}"
            _show(attempt, answer, position + labels[attempt.session_id], as_json)
    finally:  # print the tally after Ctrl-C too, to show how many deliveries were sent
        _tally(answers, len(ids), len(missing), as_json)
    return not missing


def _play(attempts: list[Arrival], recipient: Recipient) -> Iterator[tuple[Arrival, Reply]]:
    # Some simulated retries must repeat the first attempt's signature exactly. A signature depends
    # on its timestamp, so remember the real time that was used for each (id, simulated time).
    timestamps: dict[tuple[str, int], float] = {}
    failures = 0
    for attempt in attempts:
        lateness = attempt.at - attempt.signed_at
        signature = (attempt.delivery.id, attempt.signed_at)
        signed_at = timestamps.setdefault(signature, time.time() - lateness)
        try:
            answer = attempt.delivery.send(recipient, signed_at)
        except UserError as error:
            answer = Reply(0, "no_answer", str(error))
        yield attempt, answer
        failures = 0 if answer.status == 200 else failures + 1
        if failures == FAILURES_BEFORE_PAUSE:
            print_note("Stopping: Votinova pauses an endpoint after ten failures in a row.", "red")
            return
        time.sleep(PLAYING_SECONDS / len(attempts))


def _show(attempt: Arrival, answer: Reply, position: str, as_json: bool) -> None:
    id, event_type, _ = attempt.delivery
    if as_json:
        what = {"delivery_id": id, "event_type": event_type, "session_id": attempt.session_id}
        how = {"attempt": attempt.number, "status": answer.status, "answer": answer.word}
        print_json(what | how)
        return
    line = text(f"{position} ", "dim") + text(f"{event_type:<29} ") + text(f"{id} ", "dim")
    line += text(answer, STYLES.get(answer.word, "red"))
    print_result(line + text(f" try {attempt.number}" if attempt.number > 1 else "", "dim"))


def _tally(answers: list[Reply], deliveries: int, missing: int, as_json: bool) -> None:
    write = print_note if as_json else print_result
    write("")
    for verdict, number in Counter(map(str, answers)).most_common():
        write(f"{number:>6,}  {verdict}")
    if failed := next((answer for answer in answers if answer.status != 200), None):
        for line in _explained(failed):
            write(line)
    if missing:
        write(f"{missing:,} of {deliveries:,} deliveries didn't get their 200.", "bold red")
    else:
        write(f"All {deliveries:,} deliveries got their 200.", "bold green")
