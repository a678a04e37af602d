"""`secret set`."""

import getpass
import re
import sys
import time

from votinova_receiver.protocol.contract import SECRET_PREFIX
from votinova_receiver.signing_keys import (
    HEARTBEAT_CACHE_SECONDS,
    OVERLAP_SECONDS,
    SigningKey,
    parse_secret,
    read_key,
)
from votinova_receiver.times import iso, millis

from .choices import StackChoice
from .deployed.deployment import find
from .errors import UserError
from .options import decode
from .sending import http
from .terminal import print_json, print_note, print_result


def run(stack: StackChoice, revoke_previous: bool, force: bool, as_json: bool) -> None:
    deployment = find(stack)
    print_note(deployment.title, "dim")
    client, arn = deployment.aws.secretsmanager, deployment.manifest.secret_arn
    current = read_key(client, arn, "AWSCURRENT")
    typed = _read()
    keeping = revoke_previous and current and not typed.strip()
    value = current.secret if current and keeping else _check(typed, force)

    # Storing the same value again would push the real previous key out of its overlap.
    now, ends, changed = time.time(), None, False
    if current and current.secret == value:
        previous = read_key(client, arn, "AWSPREVIOUS")
    else:
        version = client.put_secret_value(SecretId=arn, SecretString=value)["VersionId"]
        previous, current, changed = current, SigningKey(value, version, now), True

    if previous and previous.secret and now < current.created + OVERLAP_SECONDS:
        ends = current.created + OVERLAP_SECONDS
    if previous and revoke_previous:
        client.update_secret_version_stage(
            SecretId=arn, VersionStage="AWSPREVIOUS", RemoveFromVersionId=previous.version
        )
        ends = ends and min(ends, time.time() + HEARTBEAT_CACHE_SECONDS)

    until = iso(millis(ends)) if ends else None
    if as_json:
        old = {"previous_version": previous and previous.version, "previous_valid_until": until}
        print_json({"changed": changed, "version": current.version} | old)
        return
    headline = "Stored the secret" if changed else "The current key is unchanged"
    print_result(f"{headline}: version {current.version}.", "green")
    if previous and until:
        print_result(f"The previous key is version {previous.version}.")
        print_result(
            f"{'Revoked: it' if revoke_previous else 'It'} stops working by {until[:19]}Z."
        )
    elif revoke_previous:
        print_result("No previous key is in use.")


def _read() -> str:
    if sys.stdin.isatty():
        return getpass.getpass("Secret from Votinova (hidden): ")
    return decode(sys.stdin.buffer.read(), "The secret")


def _check(typed: str, force: bool) -> str:
    value = parse_secret(typed)
    if not value and SECRET_PREFIX in typed and not typed.lstrip().startswith("{"):
        raise UserError(
            f"The secret has nothing after {SECRET_PREFIX} that could be a key, so nothing was "
            "stored. Paste Votinova's whole value."
        )
    if not value:
        raise UserError(
            "No secret was given, so nothing was stored. Paste Votinova's whsec_ value."
        )
    if not re.fullmatch(r"[!-~]+", value):
        raise UserError(
            "The secret holds a space, a second line or a character outside ASCII, so nothing was "
            "stored. Give the value alone and unmasked, as UTF-8."
        )
    if not force and (doubt := _doubt(value)):
        raise UserError(
            f"The secret {doubt}, so nothing was stored. Paste Votinova's whole value alone. If "
            "that really is the key, pass --force."
        )
    return value


def _doubt(value: str) -> str | None:
    key = value.removeprefix(SECRET_PREFIX)
    if value == http.SECRET:
        return "is local mode's, with which anyone can sign"
    if key == value:
        return f"doesn't start with {SECRET_PREFIX}, which is part of the key"
    if "**" in key or ".." in key:
        return "looks masked or cut short"
    if odd := re.search(r"[^A-Za-z0-9+/=_-]", key):
        return f"holds {odd[0]!r}, as if it was copied with the text around it"
    if len(set(key.lower())) == 1 or re.search(r"(?i)your.?(secret|key)", key):
        return "looks like a placeholder"
    return None
