"""Hands events to a consumer on the developer's machine: a URL, or a Python function."""

import importlib
import json
import sys
import time
import traceback
import uuid
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path

from votinova_receiver.bus import idempotency

from ..errors import UserError
from ..sending import http
from ..terminal import print_note

Consumer = Callable[[str], None]  # takes an event as JSON text


@dataclass
class LambdaContext:
    timeout: float = 60
    function_name: str = "local"
    function_version: str = "$LATEST"
    memory_limit_in_mb: int = 128
    invoked_function_arn: str = "arn:aws:lambda:us-east-1:123456789012:function:local"
    aws_request_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    started: float = field(default_factory=time.monotonic)

    def get_remaining_time_in_millis(self) -> int:
        return int((self.started + self.timeout - time.monotonic()) * 1000)


def load(forward_to: str | None, headers: list[str] | None, handler: str | None) -> list[Consumer]:
    """A consumer's failure is reported and doesn't stop the stream."""
    if headers and not forward_to:
        raise UserError("--header goes with --forward-to.")
    consumers = []
    if forward_to:
        consumers.append(
            _forwarder(
                http.check_url("--forward-to", forward_to), http.parse_headers(headers or ())
            )
        )
    return consumers + ([_caller(handler)] if handler else [])


def _forwarder(url: str, headers: dict[str, str]) -> Consumer:
    def forward(event: str) -> None:
        key = json.loads(event)["detail"]["metadata"]["idempotency_key"]
        try:
            status = http.post(url, event.encode(), headers | {idempotency.HEADER: key}).status
            print_note(f"  forwarded: {status}", "dim" if 200 <= status < 300 else "red")
        except UserError as failure:
            print_note(f"  not forwarded: {failure}", "red")

    return forward


def _caller(name: str) -> Consumer:
    module, _, attribute = name.partition(":")
    if not module or not attribute:
        raise UserError(f"--handler {name!r} must be module:function, such as consumer:handler.")
    sys.path.insert(0, str(Path.cwd()))
    try:
        # What the consumer prints must not mix with --json.
        with redirect_stdout(sys.stderr):
            function = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise UserError(
            f"Can't load {name} from {Path.cwd()}: {type(error).__name__}: {error}"
        ) from None
    if not callable(function):
        raise UserError(f"--handler {name} is not a function.")

    def call(event: str) -> None:
        try:
            with redirect_stdout(sys.stderr):
                function(json.loads(event), LambdaContext())
        except Exception:
            print_note(f"  {name} failed:", "red")
            for line in traceback.format_exc().split("\n")[:-1]:
                print_note(f"  {line}")

    return call
