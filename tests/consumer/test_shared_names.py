"""Handlers that would share a record, and ones that only seem to."""

import functools
import sys
import types
from dataclasses import replace

import pytest

from tests.support.consumers import call
from votinova_receiver import Event, VotinovaError, once, once_per_session
from votinova_receiver.consumer.sandbox import Sandbox, inside
from votinova_receiver.consumer.steps import by_name
from votinova_receiver.testing import make_context, make_event, make_sqs_batch


def steps(acted):
    def mail(event):
        acted.append("mail")

    def bill(event):
        acted.append("bill")

    def make(name):
        return lambda event: acted.append(name)

    def do(name, event):
        acted.append(name)

    return {
        "functions": (mail, bill),
        "one factory": (make("mail"), make("bill")),
        "partials": (functools.partial(do, "mail"), functools.partial(do, "bill")),
    }


@pytest.mark.parametrize("kind", steps([]))
def test_a_second_step_in_one_invocation_fails_and_names_the_fix(acted, kind):
    def handler(payload, context, names=(None, None)):
        for step, name in zip(steps(acted)[kind], names, strict=True):
            once(subscription=name)(step)(payload, context)

    event = make_event("x")
    for _ in range(2):  # a retry mustn't take the first step's record for a rename
        with pytest.raises(VotinovaError, match=r"once\(subscription="):
            call(handler, event)
    call(functools.partial(handler, names=(None, "Second")), event, event)
    assert acted == ["mail", "bill"]


def test_two_handlers_of_a_module_are_told_apart_without_a_context(acted, monkeypatch):
    module = types.ModuleType("shop")
    monkeypatch.setitem(sys.modules, "shop", module)
    vars(module).update(once=once, acted=acted)
    for name in ("mail", "bill"):
        exec(f"@once()\ndef {name}(event): acted.append({name!r})", vars(module))
    module.mail(event := Event.parse(make_event("x")))
    with pytest.raises(VotinovaError, match=r"shop\.mail and shop\.bill.*subscription="):
        module.bill(event)
    del by_name["shop.mail"]  # now it is a rename, which forgets nothing
    module.bill(replace(event))
    assert acted == ["mail"]


def test_once_inside_a_handler_runs_after_a_failure_and_drops_a_duplicate(acted):
    def handler(payload, context):
        @once()
        def work(event):
            acted.append(1)
            assert len(acted) > 1

        work(payload, context)

    event, context = make_event("x"), make_context()
    with pytest.raises(AssertionError) as kept_alive:
        handler(event, context)
    for _ in range(2):
        handler(event, make_context())
    assert (len(acted), bool(kept_alive)) == (2, True)


def test_two_lambdas_with_one_table_dont_skip_each_others_events(acted, monkeypatch):
    def in_lambda(name, **settings):
        monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", name)
        call(once(**settings)(acted.append), event)

    event = make_event("x")
    monkeypatch.setenv("VOTINOVA_SUBSCRIPTIONS", "Work")
    in_lambda("first")
    monkeypatch.setenv("VOTINOVA_CONSUMER", "the second's own table")
    with pytest.raises(VotinovaError, match=r"own table.*own name"):
        in_lambda("second")
    in_lambda("second", subscription="Second")
    assert len(acted) == 2


def test_a_lambda_that_is_replaced_keeps_its_table_and_its_records(acted, monkeypatch):
    event = make_event("x")
    monkeypatch.setenv("VOTINOVA_CONSUMER", "idempotency")
    for name in ("before", "after"):
        monkeypatch.setenv("AWS_LAMBDA_FUNCTION_NAME", name)
        call(once()(acted.append), event)
    assert len(acted) == 1


def test_a_step_that_captures_each_record_isnt_its_own_rival(acted):
    def one(record, context):
        once()(lambda event: acted.append(record["messageId"]))(record, context)

    event, context = make_event("x"), make_context()
    for record in make_sqs_batch(event, event)["Records"]:
        one(record, context)
    assert len(acted) == 1


@pytest.mark.parametrize("kind", steps([]))
def test_two_steps_that_get_one_event_without_a_context_are_told_apart(acted, kind):
    event, (mail, bill) = Event.parse(make_event("x")), map(once(), steps(acted)[kind])
    mail(event)
    with pytest.raises(VotinovaError, match="its own name"):
        bill(event)


def test_two_session_handlers_are_told_apart_although_they_await_other_types(acted):
    @once_per_session(after=["session.ended"])
    def attendance(session):
        pass

    @once_per_session(after=["report.ready"])
    def grades(session):
        pass

    call(attendance, make_event("session.ended", session_id="s1"))
    with pytest.raises(VotinovaError, match="its own name"):
        call(grades, make_event("report.ready", session_id="s1"))


def test_a_step_is_no_step_of_another_invocation_that_has_the_same_delivery():
    payload = make_event("session.ended", session_id="s1")
    summary = once_per_session(after=["session.ended", "report.ready"])(id)
    second = once(subscription="Second")(lambda event: summary(event))
    first = once(subscription="First")(lambda event: second(payload, make_context()))
    with inside(memory := Sandbox()):
        first(payload, make_context())
    left_open = [each.name for each in memory.records.values() if each.left_open]
    assert left_open == ["local/Second"]
