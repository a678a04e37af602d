"""Has AWS test a subscription's pattern against made-up events, none of which is published."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from votinova_receiver.bus.delivered import as_delivered_text
from votinova_receiver.bus.envelope import entry, entry_for
from votinova_receiver.bus.matching import matches
from votinova_receiver.ledger.rows import Row
from votinova_receiver.ledger.schema import delivery_key
from votinova_receiver.protocol.contract import CATALOGUE, PROBE_TYPE, TEST_ID_PREFIX
from votinova_receiver.times import millis

from ..deployed.deployment import Deployment
from ..deployed.subscriptions import Rule
from .check import Check, Level


def check_pattern(deployment: Deployment, it: Rule) -> Check:
    def result(level: Level, finding: str, fix: str = "") -> Check:
        return Check("Pattern", level, f"{it.name}: {finding}", fix)

    endpoint, now = deployment.manifest.endpoint, deployment.now()
    data = _example(it.pattern.get("detail", {}).get("data", {}))

    def row(event_type: str) -> Row:
        body = json.dumps({"event": event_type} | data).encode()
        key = delivery_key(f"{TEST_ID_PREFIX}pattern")
        return Row(
            key, event_type=event_type, body=body, timestamp=int(now), received_at=millis(now)
        )

    types = [*CATALOGUE, *(each.replace("*", "example") for each in it.events)]
    wanted = next(
        (each for each in map(row, types) if it.takes(entry(each, endpoint), deployment)), None
    )
    samples = {"a probe": (entry(row(PROBE_TYPE), endpoint), False)}
    if wanted:
        samples[f"a {wanted.event_type}"] = (entry(wanted, endpoint), True)
        samples["a replay to it"] = (entry_for(it.name, wanted, endpoint, None), True)

    for what, (sample, should_match) in samples.items():
        event = as_delivered_text(sample, deployment.account, deployment.region)
        answer = deployment.aws.events.test_event_pattern(
            EventPattern=json.dumps(it.pattern), Event=event
        )
        if answer.get("Result", False) != should_match:
            finding = f"AWS says that it {'misses' if should_match else 'takes'} {what}"
            return result(Level.PROBLEM, finding, f"Correct the pattern of {it.rule}.")
    if not wanted:
        fix = "If it does match real events, `deliveries show` lists it under them."
        return result(
            Level.SKIPPED, "not tested, since no event that matches it could be made up", fix
        )
    return result(
        Level.OK, f"AWS matches it to a {wanted.event_type} and a replay, and not to a probe"
    )


def _example(pattern: Mapping[str, Any]) -> dict[str, Any]:
    """A body that a pattern on the body should match."""
    body: dict[str, Any] = {}
    for name, wanted in pattern.items():
        if name == "$or":
            body |= _example(wanted[0])
        elif isinstance(wanted, Mapping):
            body[name] = _example(wanted)
        elif fitting := [each for each in _guesses(wanted) if matches({"x": wanted}, {"x": each})]:
            body[name] = fitting[0]
    return body


def _guesses(matcher: Any) -> Iterator[Any]:
    """Every value that a matcher names, and some that lie close to those."""
    if isinstance(matcher, Mapping | list):
        for inner in matcher.values() if isinstance(matcher, Mapping) else matcher:
            yield from _guesses(inner)
        yield "example"
    elif isinstance(matcher, str):
        yield from (matcher, matcher.partition("/")[0])  # the second for an address range
    else:
        yield matcher
        if type(matcher) in (int, float):
            yield from (matcher + 1, matcher - 1)
