"""Chooses where made-up deliveries go, and asks before they leave this machine."""

import socket
from typing import NamedTuple

from votinova_receiver.signing_keys import parse_secret

from ..choices import SendChoice
from ..deployed.deployment import find
from ..errors import UserError
from ..terminal import confirm, print_note
from . import address, http


class Recipient(NamedTuple):
    url: str
    secret: str


def choose(to: SendChoice, what: str) -> Recipient:
    url, secret, yes, stack = to
    if secret is not None and not (secret := parse_secret(secret)):
        raise UserError("The secret is blank. Check --secret and VOTINOVA_SECRET.")
    if url is None and not any(stack) and _dev_is_running():
        url = address.url(address.PORT)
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
    return Recipient(url, secret or address.SECRET)


def _dev_is_running() -> bool:
    with socket.socket() as connection:
        connection.settimeout(0.5)
        return connection.connect_ex((address.HOST, address.PORT)) == 0
