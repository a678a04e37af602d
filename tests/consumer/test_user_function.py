"""Which functions `once` takes, and when their work counts as done."""

import asyncio
import functools
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import MagicMock

import pytest

from tests.support.consumers import call, records
from votinova_receiver import VotinovaError, once
from votinova_receiver.testing import make_context, make_event


def test_work_that_is_handed_back_to_be_awaited_runs(acted):
    async def work(event):
        await asyncio.sleep(0)
        acted.append(event.type)

    with ThreadPoolExecutor() as pool:
        ways = {
            "async def": work,
            "coroutine": lambda event: work(event),
            "future": lambda event: pool.submit(lambda: time.sleep(0.1) or acted.append("future")),
        }
        for way, function in ways.items():
            event = make_event(way)
            call(once()(function), event, event)
            assert acted.pop() == way
    assert acted == []


def generator(event):
    yield


async def async_generator(event):
    yield


@pytest.mark.parametrize("function", [generator, async_generator, functools.partial(generator)])
def test_a_generator_is_refused_on_import(function):
    with pytest.raises(VotinovaError, match="generator"):
        once()(function)


async def forgets_its_task(event):
    return [asyncio.create_task(asyncio.sleep(60))]


async def hands_back_a_generator(event):
    return generator(event)


@pytest.mark.parametrize(
    "function",
    [
        lambda event: generator(event),
        lambda event: async_generator(event),
        lambda event: map(print, event.data),
        forgets_its_task,
        hands_back_a_generator,
    ],
)
def test_work_that_is_only_deferred_isnt_recorded_as_done(rig, acted, function):
    with pytest.raises(VotinovaError, match="not done"):
        call(once()(function), make_event("x"))
    assert [each["error"] for each in records(rig)] == [{"S": "VotinovaError"}]


def test_a_function_that_asks_for_lambdas_context_gets_it(acted):
    context = make_context()
    for function in (
        lambda event, context: acted.append(context),
        lambda event, ctx: acted.append(ctx),
        lambda event, context=None: acted.append(context),
        lambda event, *, context: acted.append(context),
        lambda event, table="its default": acted.append(table),
    ):
        once()(function)(make_event("x"), context)
    assert acted == [context] * 4 + ["its default"]
    with pytest.raises(VotinovaError, match=r"\(event\) or \(event, context\)"):
        once()(lambda event, context, more: None)


def test_a_method_is_refused_on_import_and_works_once_it_is_bound(acted):
    class Reports:
        def handle(self, event):
            acted.append(event.type)

    with pytest.raises(VotinovaError, match="is a method"):
        once()(Reports.handle)
    call(once()(Reports().handle), make_event("x"))
    assert acted == ["x"]


def test_a_result_that_is_no_deferred_work_counts_as_done(rig, acted):
    call(once()(lambda event: MagicMock()), make_event("x"))
    assert records(rig)[0]["status"] == {"S": "COMPLETED"}


@pytest.mark.skipif(sys.version_info < (3, 14), reason="annotations are lazy only from 3.14")
def test_an_annotation_may_name_what_only_a_type_checker_imports(acted):
    names = {"once": once, "acted": acted}
    exec("@once()\ndef handler(event: Unimported): acted.append(event.type)", names)
    call(names["handler"], make_event("x"))
    assert acted == ["x"]
