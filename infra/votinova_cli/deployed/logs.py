"""Reads the receiver's log groups."""

import json
from collections.abc import Iterator
from typing import Any

from .deployment import Deployment


def json_lines(
    deployment: Deployment, group: str, term: str, since: int
) -> Iterator[tuple[int, dict[str, Any]]]:
    """The JSON lines that hold a term, each with its time."""
    pages = deployment.aws.logs.get_paginator("filter_log_events").paginate(
        logGroupName=group, filterPattern=f'"{term}"', startTime=max(since, 0)
    )
    for entry in (entry for page in pages for entry in page["events"]):
        try:
            line = json.loads(entry["message"])
        except ValueError:  # Lambda's own lines aren't JSON
            continue
        if isinstance(line, dict):
            yield entry["timestamp"], line
