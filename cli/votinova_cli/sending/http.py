"""Posts JSON to a URL. Also defines the default address and secret of the local `dev` server."""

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
        header = re.fullmatch(r"([\w-]+): *([ -~]*)", option, re.ASCII)
        if not header:
            # The message doesn't quote the header, which may contain a credential.
            raise UserError("--header must be ASCII in the form 'Name: value'.")
        name, value = header.groups()
        if name.lower() in map(str.lower, headers):
            raise UserError(f"--header gives {name} twice. Join the values with a comma.")
        headers[name] = value
    return headers


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def trust(session: Session) -> str | None:
    """Return the path of the CA bundle that the AWS CLI would use, or None if none is set."""
    bundle: str | None = session.get_config_variable("ca_bundle")
    return bundle or os.environ.get("REQUESTS_CA_BUNDLE")


def post(url: str, body: bytes, headers: dict[str, str], trust: str | None = None) -> Answer:
    # The opener has no redirect handler, so that a signed request goes only to the given URL.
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
