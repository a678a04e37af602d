"""`secret set`."""

import getpass
import re
import sys
import time
from typing import Annotated

from typer import Option

from votinova_receiver import signing_keys
from votinova_receiver.protocol.contract import SECRET_PREFIX
from votinova_receiver.signing_keys import OVERLAP_SECONDS, SigningKey, parse_secret, read_key
from votinova_receiver.times import iso, millis

from . import options as o
from .deployed.deployment import StackChoice, find
from .errors import UserError
from .sending import http
from .terminal import print_json, print_note, print_result

_REVOKE = "End the old key's overlap, after a leak. Give no value to keep the current key."
# Anyone could sign with some of these, and the others would fail every delivery.
_FAULTS = {
    f"^{http.SECRET}$": "is local mode's, with which anyone can sign",
    f"^(?!{SECRET_PREFIX})": f"doesn't start with {SECRET_PREFIX}, which is part of the key",
    r"\*\*|\.\.": "looks masked or cut short",
    r"[^A-Za-z0-9+/=_-]": "holds punctuation, as if it was copied with the text around it",
    rf"(?i)^{SECRET_PREFIX}(.)\1*$|your.?(secret|key)": "looks like a placeholder",
}


@o.examples("secret set", "secret set < secret.txt", "secret set --revoke-previous")
def set_secret(
    *,
    revoke_previous: Annotated[bool, Option("--revoke-previous", help=_REVOKE)] = False,
    force: Annotated[bool, Option("--force", help="Store it even if it looks wrong.")] = False,
    as_json: o.Json = False,
    stack: StackChoice,
) -> None:
    """Store Votinova's secret, from a hidden prompt or standard input.

    The key that it replaces keeps working for an hour.
    """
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
        ends = ends and min(ends, time.time() + signing_keys.HEARTBEAT_CACHE_SECONDS)

    until = iso(millis(ends)) if ends else None
    if as_json:
        old = {"previous_version": previous and previous.version, "previous_valid_until": until}
        print_json({"changed": changed, "version": current.version} | old)
        return
    headline = "Stored the secret" if changed else "The current key is unchanged"
    print_result(f"{headline}: version {current.version}.", "green")
    if previous and until:
        subject = "Revoked: it" if revoke_previous else "It"
        print_result(f"The previous key is version {previous.version}.")
        print_result(f"{subject} stops working by {until[:19]}Z.")
    elif revoke_previous:
        print_result("No previous key is in use.")


def _read() -> str:
    if sys.stdin.isatty():
        return getpass.getpass("Secret from Votinova (hidden): ")
    return o.decode(sys.stdin.buffer.read(), "The secret")


def _check(typed: str, force: bool) -> str:
    value = parse_secret(typed)
    if not value:
        raise UserError("No secret was given, so nothing was stored. Paste Votinova's whole value.")
    if not re.fullmatch(r"[!-~]+", value):
        raise UserError(
            "The secret holds a space, a second line or a character outside ASCII, so nothing was "
            "stored. Give the value alone and unmasked, as UTF-8."
        )
    for pattern, fault in _FAULTS.items():
        if not force and re.search(pattern, value):
            raise UserError(
                f"The secret {fault}, so nothing was stored. Paste Votinova's whole value alone. "
                "If that really is the key, pass --force."
            )
    return value
