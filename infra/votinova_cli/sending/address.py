"""Where local mode listens, and its secret, unless told otherwise."""

from votinova_receiver.settings import ROUTE_PATH

HOST = "127.0.0.1"
PORT = 8466
SECRET = "whsec_local_development"


def url(port: int) -> str:
    return f"http://{HOST}:{port}{ROUTE_PATH}"
