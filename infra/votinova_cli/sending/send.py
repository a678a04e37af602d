"""`send` and `simulate`: made-up deliveries, to `dev`, a stack or a URL."""

import random
import socket
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import NamedTuple

from botocore.exceptions import ProfileNotFound

from votinova_receiver.functions.request import DELIVERY_ID
from votinova_receiver.protocol.contract import CATALOGUE, FAILURES_BEFORE_PAUSE, TEST_ID_PREFIX
from votinova_receiver.signing_keys import parse_secret

from ..choices import SendChoice
from ..deployed.deployment import find, open_session
from ..errors import UserError
from ..options import read_data, warn_if_unknown
from ..terminal import STYLES, confirm, count, print_json, print_note, print_result, text
from . import http
from .votinova import Arrival, Delivery, Reply, make_delivery, plan

MEANINGS = {
    "accepted": "Stored in the ledger, and on its way to the bus.",
    "duplicate": "This id is already stored with the same body, so nothing more happens.",
    "held": "Stored but not published: the id has another body, or this looks like a replay, or "
    "the body can't be routed. `deliveries show` says which.",
    "bad_signature": "Pass the receiver's key with --secret or VOTINOVA_SECRET.",
    "no_secret": "Store it with `votinova-receiver secret set`.",
    "bad_timestamp": "Check this machine's clock.",
}


def send(
    event_type: str, data: str | None, delivery_id: str | None, to: SendChoice, as_json: bool
) -> bool:
    delivery = _make(event_type, data, delivery_id)
    url, secret, trust = choose(to, f"this made-up {event_type}")

    answer = delivery.send(url, secret, time.time(), trust)
    if as_json:
        result = {"status": answer.status, "answer": answer.word, "message": answer.message}
        print_json({"delivery_id": delivery.id, "url": url} | result)
    else:
        _explain(delivery, url, answer)
    return answer.status == 200


def _make(event_type: str, data: str | None, delivery_id: str | None) -> Delivery:
    if not event_type.isprintable() or not event_type:
        raise UserError(f"{event_type!r} is not an event type. Try session.started.")
    if delivery_id is not None and not DELIVERY_ID.fullmatch(delivery_id):
        raise UserError("--id must be 1 to 256 visible ASCII characters, without spaces.")
    fields = None if data is None else read_data(data)
    if fields and fields.get("event", event_type) != event_type:
        raise UserError(f"--data has the event {fields['event']!r}, but you named {event_type!r}.")
    warn_if_unknown(event_type, CATALOGUE)
    # A made-up delivery must never take the id of a real one, and `Event.is_test` goes by this.
    own_id = delivery_id and TEST_ID_PREFIX + delivery_id.removeprefix(TEST_ID_PREFIX)
    return make_delivery(event_type, fields, own_id)


def _explain(delivery: Delivery, url: str, answer: Reply) -> None:
    print_result(f"POST {url}", "dim")
    verdict = text(f"{answer.status} {answer.word}".strip(), STYLES.get(answer.word, "red"))
    print_result(verdict + text(f"  {delivery.event_type}  {delivery.id}"))
    if answer.message:
        print_result(answer.message)
    if not answer.word:
        print_result(
            "That answer isn't the receiver's. Check the URL, or the route's throttle if it's 429."
        )
    elif answer.word in MEANINGS:
        print_result(MEANINGS[answer.word])


class Recipient(NamedTuple):
    url: str
    secret: str
    trust: str | None


def choose(to: SendChoice, what: str) -> Recipient:
    url, secret, yes, stack = to
    if secret is not None and not (secret := parse_secret(secret)):
        raise UserError("The secret is blank. Check --secret and VOTINOVA_SECRET.")
    if url is None and not any(stack) and _dev_is_running():
        url = http.url(http.PORT)
    if url is None:
        deployment = find(stack)
        print_note(deployment.title, "dim")
        url, secret, is_real = deployment.manifest.url, secret or deployment.signing_key(), True
    else:
        is_real = not http.is_loopback(http.check_url("--url", url))
        if is_real and not secret:
            raise UserError("No secret for that URL. Set VOTINOVA_SECRET, or pass --stack instead.")
    if is_real:
        confirm(f"Real subscribers will act on {what}. Go ahead?", yes)
    trust = None
    with nullcontext() if stack.profile else suppress(ProfileNotFound):  # a URL needs no profile
        trust = http.trust(open_session(stack)) if url.lower().startswith("https:") else None
    return Recipient(url, secret or http.SECRET, trust)


def _dev_is_running() -> bool:
    with socket.socket() as connection:
        connection.settimeout(0.5)
        return connection.connect_ex((http.HOST, http.PORT)) == 0


PLAYING_SECONDS = 2  # slow enough to watch


class SimulateOptions(NamedTuple):
    sessions: int
    questions: int
    chaos: bool
    seed: int | None
    session_id: str | None
    as_json: bool


def simulate(to: SendChoice, options: SimulateOptions) -> bool:
    if options.session_id == "" or (options.session_id and options.sessions > 1):
        raise UserError("--session names one session, so it can't be empty or go with --sessions.")
    seed = random.randrange(1_000_000) if options.seed is None else options.seed
    attempts = plan(options.sessions, options.questions, options.chaos, seed, options.session_id)
    deliveries = len({attempt.delivery.id for attempt in attempts})
    destination = choose(to, f"{deliveries:,} made-up deliveries")
    print_note(f"POST {destination.url}", "dim")
    print_note(f"Playing {count(options.sessions, 'session')} with --seed {seed}.")
    ids = dict.fromkeys(each.session_id for each in attempts)
    labels = {id: f" #{number}" if len(ids) > 1 else "" for number, id in enumerate(ids, 1)}
    for id, label in labels.items():
        print_note(f"Session{label}: {id}")
    print_note("Ids other than session_id are illustrative.", "dim")

    answers: list[tuple[Arrival, Reply]] = []
    try:
        for attempt, answer in _play(attempts, destination):
            answers.append((attempt, answer))
            position = f"{len(answers):>{len(str(len(attempts)))}}/{len(attempts)}"
            _show(attempt, answer, position + labels[attempt.session_id], options.as_json)
    finally:  # how far it got matters most when it was cut short
        missing = deliveries - len(
            {it.delivery.id for it, answer in answers if answer.status == 200}
        )
        _tally(answers, deliveries, missing, options.as_json)
    return not missing


def _play(attempts: list[Arrival], destination: Recipient) -> Iterator[tuple[Arrival, Reply]]:
    timestamps: dict[tuple[str, int], float] = {}  # a retry that isn't signed anew keeps its own
    failures, (url, secret, trust) = 0, destination
    for attempt in attempts:
        lateness = attempt.at - attempt.signed_at
        signed_at = timestamps.setdefault(
            (attempt.delivery.id, attempt.signed_at), time.time() - lateness
        )
        try:
            answer = attempt.delivery.send(url, secret, signed_at, trust)
        except UserError as error:
            answer = Reply(0, "no_answer", str(error))
        yield attempt, answer
        failures = 0 if answer.status == 200 else failures + 1
        if failures == FAILURES_BEFORE_PAUSE:
            print_note(
                "Stopping: after ten failures in a row, Votinova would pause the endpoint.", "red"
            )
            return
        time.sleep(PLAYING_SECONDS / len(attempts))


def _show(attempt: Arrival, answer: Reply, position: str, as_json: bool) -> None:
    delivery = attempt.delivery
    if as_json:
        what = {
            "delivery_id": delivery.id,
            "event_type": delivery.event_type,
            "session_id": attempt.session_id,
            "attempt": attempt.number,
        }
        print_json(what | {"status": answer.status, "answer": answer.word})
        return
    line = (
        text(f"{position} ", "dim")
        + text(f"{delivery.event_type:<29} ")
        + text(f"{delivery.id} ", "dim")
    )
    line += text(_verdict(answer), STYLES.get(answer.word, "red"))
    print_result(line + text(f" try {attempt.number}" if attempt.number > 1 else "", "dim"))


def _verdict(answer: Reply) -> str:
    return f"{answer.status or ''} {answer.word}".strip()


def _tally(
    answers: list[tuple[Arrival, Reply]], deliveries: int, missing: int, as_json: bool
) -> None:
    write = print_note if as_json else print_result
    write("")
    for verdict, number in Counter(_verdict(answer) for _, answer in answers).most_common():
        write(f"{number:>6,}  {verdict}")
    failed = next((answer for _, answer in answers if answer.status != 200), None)
    if failed:
        write(MEANINGS.get(failed.word) or failed.message)
    elif answers and answers[0][1].word == "duplicate":
        write("This seed was played here before. Choose another to get new deliveries.", "yellow")
    if missing:
        write(f"{missing:,} of {deliveries:,} deliveries didn't get their 200.", "bold red")
    else:
        write(f"All {deliveries:,} deliveries got their 200.", "bold green")
