"""Posts JSON to a URL, and knows the one on which `dev` listens."""

import http.client
import ipaddress
import os
import re
import ssl
import urllib.error
import urllib.request
from collections.abc import Iterable
from urllib.parse import urlsplit

from botocore.session import Session

from votinova_receiver.settings import ROUTE_PATH

from ..errors import UserError

HOST = "127.0.0.1"
PORT = 8466
SECRET = "whsec_local_development"
TIMEOUT = 30
Answer = tuple[int, bytes]  # the status and the body


def url(port: int, host: str = HOST) -> str:
    return f"http://{host}:{port}{ROUTE_PATH}"


def check_url(option: str, url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise UserError(f"{option} {url!r} is not a URL such as http://127.0.0.1:3000/path.")


def parse_headers(options: Iterable[str]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for option in options:
        if not (header := re.fullmatch(r"([\w-]+): *([ -~]*)", option, re.ASCII)):
            # Not quoted, since it may hold a credential.
            raise UserError("--header must be ASCII in the form 'Name: value'.")
        if header[1].lower() in map(str.lower, headers):
            raise UserError(f"--header gives {header[1]} twice. Join the values with a comma.")
        headers[header[1]] = header[2]
    return headers


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def trust(session: Session) -> str | None:
    """The file of certificates that the AWS CLI would use with this profile, if one is set."""
    bundle: str | None = session.get_config_variable("ca_bundle")
    return bundle or os.environ.get("REQUESTS_CA_BUNDLE")


def post(url: str, body: bytes, headers: dict[str, str], trust: str | None = None) -> Answer:
    # No redirect handler: a signed request goes only where it was aimed.
    opener = urllib.request.OpenerDirector()
    opener.add_handler(urllib.request.ProxyHandler({} if is_loopback(url) else None))
    opener.add_handler(urllib.request.HTTPHandler())
    try:
        context = ssl.create_default_context(cafile=trust) if trust else None
        opener.add_handler(urllib.request.HTTPSHandler(context=context))
        request = urllib.request.Request(url, body, {"Content-Type": "application/json", **headers})
        with opener.open(request, timeout=TIMEOUT) as response:
            return response.status, response.read()
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = error.reason if isinstance(error, urllib.error.URLError) else error
        raise UserError(f"Can't reach {url}: {cause}.") from None
