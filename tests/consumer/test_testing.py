"""`votinova_receiver.testing`."""

import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from aws_lambda_powertools.utilities.typing import LambdaContext

from votinova_receiver import Event, VotinovaError, once, once_per_session
from votinova_receiver.protocol.contract import CATALOGUE
from votinova_receiver.testing import make_context, make_event, make_session, sandbox


def test_each_sandbox_has_a_fresh_memory_whatever_the_table():
    acted, event = [], make_event("x")
    handlers = [
        once()(acted.append),
        once(table="real", subscription="S", client=object())(acted.append),
    ]
    for _ in range(2):
        with sandbox():
            for handler in handlers * 2:
                handler(event, make_context())
    assert len(acted) == 4
    with pytest.raises(VotinovaError, match="is not set"):
        handlers[0](event, make_context())


def test_in_a_sandbox_a_failure_is_retried_and_functions_are_kept_apart_as_in_aws():
    acted, event = [], make_event("x")
    first, second = (once()(lambda event, name=name: acted.append(name)) for name in "12")
    with sandbox():
        with pytest.raises(ZeroDivisionError):
            once()(lambda event: 1 / 0)(event, make_context())
        first(event, context := make_context())
        with pytest.raises(VotinovaError, match="its own name"):
            second(event, context)
        second(event, make_context(function_name="another"))
    assert acted == ["1", "2"]


def test_a_sandbox_covers_threads_too():
    acted = []
    with sandbox(), ThreadPoolExecutor() as pool:
        pool.submit(once()(acted.append), make_event("x"), make_context()).result()
    assert len(acted) == 1


def test_the_context_has_every_attribute_of_lambdas():
    context = make_context(timeout=5)
    names = {name for name in dir(LambdaContext) if not name.startswith("_")}
    assert names <= set(dir(context))
    assert context.identity.cognito_identity_id is None
    assert context.get_remaining_time_in_millis() <= 5000


def test_a_session_is_whole_and_shuffled_and_repeated_on_request():
    def keys(**options):
        return [Event.parse(each).idempotency_key for each in make_session(seed=1, **options)]

    events = [Event.parse(each) for each in make_session("s1", questions=2)]
    assert {each.type for each in events} == set(CATALOGUE) - {"presentation.import.failed"}
    assert {each.session_id for each in events} == {"s1", None}
    assert [each.type for each in events].count("question.closed") == 2
    assert keys() == keys() != keys(shuffle=True)
    assert sorted(keys()) == sorted(keys(shuffle=True)) == sorted(set(keys(repeat=True)))
    assert min(Counter(keys(repeat=True)).values()) == 2


def test_a_consumer_loads_no_testing_module_and_a_sandbox_loads_no_aws_library():
    code = """
import sys
from votinova_receiver import Event, once
handler = once()(lambda event: None)
assert "votinova_receiver.testing" not in sys.modules
from votinova_receiver.testing import *
with sandbox():
    handler(make_event("x"), make_context())
assert not {"botocore", "moto"} & sys.modules.keys()
"""
    assert b'"done"' in subprocess.check_output([sys.executable, "-c", code], env={})


def test_a_step_takes_the_event_and_gets_lambdas_context_from_it():
    acted, context = [], make_context()
    step = once(subscription="Step")(lambda event, context: acted.append(context))

    @once()
    def handler(event):
        with ThreadPoolExecutor() as pool:
            pool.submit(step, replace(event, data={})).result()
        step(event)

    with sandbox():
        handler(make_event("x"), context)
        with pytest.raises(VotinovaError, match="its own name"):
            once()(lambda event: once()(id)(event))(make_event("x"), context)
    assert acted == [context]


def test_a_redo_of_a_session_reaches_the_steps_that_take_its_events():
    acted = []
    step = once(subscription="Step")(lambda event: acted.append(event.replay_id))
    handler = once_per_session(after=["report.ready"])(lambda it: step(it.events["report.ready"]))
    with sandbox():
        for redo in (None, "r1", "r1"):
            event = make_event("report.ready", delivery_id="a", session_id="s", replay_id=redo)
            handler(event, make_context())
    assert acted == [None, "r1"]
