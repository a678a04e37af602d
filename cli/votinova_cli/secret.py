"""The command `secret set`, which stores or rotates the signing secret."""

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

_REVOKE = (
    "Revoke the previous key, which otherwise works for another hour. Use this after a leak. To "
    "revoke it without storing a new key, leave the prompt for the secret empty."
)
# Maps a regex for input that is probably not the real secret to the error message for that input.
# The user sees, for example, "The secret looks like a placeholder, so nothing was stored".
_FAULTS = {
    f"^{http.SECRET}$": "is the `dev` command's default key, so anyone can sign with it",
    f"^(?!{SECRET_PREFIX})": f"doesn't start with {SECRET_PREFIX} (paste that prefix too)",
    r"\*\*|\.\.": "looks masked or cut short",
    r"[^A-Za-z0-9+/=_-]": "holds punctuation, as if it was copied with the text around it",
    rf"(?i)^{SECRET_PREFIX}(.)\1*$|your.?(secret|key)": "looks like a placeholder",
}


@o.examples("secret set", "secret set < secret.txt", "secret set --revoke-previous")
def set_secret(
    *,
    revoke_previous: Annotated[bool, Option("--revoke-previous", help=_REVOKE)] = False,
    force: Annotated[bool, Option("--force", help="Store a secret that looks wrong.")] = False,
    as_json: o.Json = False,
    stack: StackChoice,
) -> None:
    """Store Votinova's secret (the signing key), from a hidden prompt or standard input.

    The previous secret keeps working for an hour.
    """
    deployment = find(stack)
    print_note(deployment.title, "dim")
    client = deployment.aws.secretsmanager
    arn = deployment.manifest.secret_arn
    current = read_key(client, arn, "AWSCURRENT")
    typed = _read()
    if revoke_previous and current and not typed.strip():
        value = current.secret
    else:
        value = _check(typed, force)

    now = time.time()
    if current and current.secret == value:
        # Don't store the same value again. Secrets Manager would label the current key AWSPREVIOUS,
        # and the real previous key would stop working early.
        previous = read_key(client, arn, "AWSPREVIOUS")
        changed = False
    else:
        version = client.put_secret_value(SecretId=arn, SecretString=value)["VersionId"]
        previous = current
        current = SigningKey(value, version, now)
        changed = True

    if previous and revoke_previous:
        client.update_secret_version_stage(
            SecretId=arn, VersionStage="AWSPREVIOUS", RemoveFromVersionId=previous.version
        )
    valid_until = _previous_valid_until(current, previous, now, revoke_previous)
    if as_json:
        print_json(
            {
                "changed": changed,
                "version": current.version,
                "previous_version": previous.version if previous else None,
                "previous_valid_until": valid_until,
            }
        )
    else:
        headline = "Stored the secret" if changed else "The current key is unchanged"
        print_result(f"{headline}: version {current.version}.", "green")
        _describe_previous(previous, valid_until, revoke_previous)


def _previous_valid_until(
    current: SigningKey, previous: SigningKey | None, now: float, is_revoked: bool
) -> str | None:
    """Return the time at which the previous key expires, or None if no previous key works."""
    ends_at = current.created + OVERLAP_SECONDS
    if not previous or not previous.secret or now >= ends_at:
        return None
    if is_revoked:  # the receiver still accepts a revoked key until its cache of keys expires
        ends_at = min(ends_at, time.time() + signing_keys.HEARTBEAT_CACHE_SECONDS)
    return iso(millis(ends_at))


def _describe_previous(
    previous: SigningKey | None, valid_until: str | None, is_revoked: bool
) -> None:
    if previous and valid_until:
        subject = "Revoked: it" if is_revoked else "It"
        print_result(f"The previous key is version {previous.version}.")
        print_result(f"{subject} stops working by {valid_until[:19]}Z.")
    elif is_revoked:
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
            "The secret contains a space, a second line or a non-ASCII character, so nothing was "
            "stored. Copy the real value, not the dots that may hide it. If it comes from a file, "
            "save the file as UTF-8."
        )
    for pattern, fault in _FAULTS.items():
        if not force and re.search(pattern, value):
            raise UserError(
                f"The secret {fault}, so nothing was stored. Paste Votinova's whole value, and "
                "nothing else. "
                "If this value really is the key, pass --force."
            )
    return value
