"""The time as AWS has it. Rows are ordered by AWS's clocks, and this machine's may be off."""

import time
from email.utils import parsedate_to_datetime
from typing import Any

from botocore.session import Session


class AwsClock:
    """Follows the Date header of a session's answers, so it is up to a second slow."""

    def __init__(self, session: Session) -> None:
        self._offset = time.time() - time.monotonic()
        session.register("after-call", self._note)

    def __call__(self) -> float:
        return time.monotonic() + self._offset

    def _note(self, **answer: Any) -> None:
        if date := answer["http_response"].headers.get("date"):
            self._offset = parsedate_to_datetime(date).timestamp() - time.monotonic()
