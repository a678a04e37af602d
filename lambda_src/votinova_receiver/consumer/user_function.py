"""Calls the user's function, and returns only when its work is really done."""

import inspect
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from ..errors import VotinovaError


class UserFunction:
    """The function under a `@once()`."""

    def __init__(self, function: Callable[..., object]) -> None:
        self._function = function
        name = getattr(function, "__qualname__", type(function).__name__)
        self.name = f"{getattr(function, '__module__', '')}.{name}"
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise VotinovaError(
                f"{self.name} is a generator, so calling it does no work. Remove its `yield`."
            )
        self._call = self._choose_arguments()
        if inspect.iscoroutinefunction(function):
            import asyncio  # noqa: F401 - in Lambda's init phase, not at the first event

    def __call__(self, event: object, context: object) -> None:
        self._finish(self._call(event, context))

    def _choose_arguments(self) -> Callable[[object, object], object]:
        function = self._function
        try:
            signature = _signature(function)
        except ValueError:  # some built-ins don't tell
            return lambda event, context: function(event)
        if list(signature.parameters)[:1] in (["self"], ["cls"]):
            raise VotinovaError(
                f"{self.name} is a method, so it can't be decorated in its class. Decorate it on "
                "an object, as in handler = once()(Reports().handle)."
            )
        # An optional parameter keeps its default, unless it is called `context`.
        if "context" not in signature.parameters and _takes(signature, "event"):
            return lambda event, context: function(event)
        if "context" in list(signature.parameters)[2:] or not _takes(signature, "event", "context"):
            if not _takes(signature, "event", context="context"):
                raise VotinovaError(
                    f"{self.name} must take (event) or (event, context), not {signature}."
                )
            return lambda event, context: function(event, context=context)
        return function

    def _finish(self, result: object) -> None:
        if inspect.isawaitable(result):
            import asyncio

            self._finish(asyncio.run(self._await(result)))
        elif isinstance(result, Future):
            self._finish(result.result())
        elif (
            inspect.isgenerator(result)
            or inspect.isasyncgen(result)
            or type(result) in (map, filter)
        ):
            raise VotinovaError(
                f"{self.name} returned a {type(result).__name__}, so its work is not done. "
                "Loop over it before you return."
            )

    async def _await(self, work: Awaitable[Any]) -> object:
        import asyncio

        result = await work
        # The loop ends with the event, and would cancel these without a word.
        others = asyncio.all_tasks() - {asyncio.current_task()}
        if running := [task for task in others if not task.cancelling()]:
            raise VotinovaError(
                f"{self.name} left {len(running)} task(s) running, so its work is not done. "
                "Await or cancel them before you return."
            )
        return result


def _signature(function: Callable[..., object]) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # it would look up names that only a type checker has
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)


def _takes(signature: inspect.Signature, *arguments: str, **keywords: str) -> bool:
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True
