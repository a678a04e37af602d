"""Calls the user's function, and waits for any coroutine or future that it returns."""

import inspect
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from ..errors import VotinovaError


class UserFunction:
    """The function that the user decorated with `@once()` or `@once_per_session()`."""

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
            # Import asyncio now, in Lambda's init phase, so that the first event doesn't wait.
            import asyncio  # noqa: F401

    def __call__(self, event: object, context: object) -> None:
        self._finish(self._call(event, context))

    def _choose_arguments(self) -> Callable[[object, object], object]:
        """Wrap the user's function, so that it can always be called with (event, context)."""
        function = self._function
        try:
            signature = _signature(function)
        except ValueError:  # some built-in functions have no signature to inspect
            return lambda event, context: function(event)
        if list(signature.parameters)[:1] in (["self"], ["cls"]):
            raise VotinovaError(
                f"{self.name} is a method, so it can't be decorated in its class. Decorate the "
                "method of an instance instead, as in handler = once()(Reports().handle)."
            )
        # Pass the context only if the function requires a second argument, or has a parameter
        # called `context`. Any other optional parameter keeps its default.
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
                f"{self.name} returned a {type(result).__name__}, which runs only when iterated, "
                "so its work is not done. Loop over it before you return."
            )

    async def _await(self, work: Awaitable[Any]) -> object:
        import asyncio

        result = await work
        # Unfinished asyncio tasks would be silently cancelled when the event loop closes.
        others = asyncio.all_tasks() - {asyncio.current_task()}
        if running := [task for task in others if not task.cancelling()]:
            raise VotinovaError(
                f"{self.name} left {len(running)} task(s) running, so its work is not done. "
                "Await or cancel them before you return."
            )
        return result


def _signature(function: Callable[..., object]) -> inspect.Signature:
    # From Python 3.14, inspect.signature evaluates annotations. That fails for names that are
    # imported only for type checking, so ask for the annotations as strings.
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.STRING)
    return inspect.signature(function)


def _takes(signature: inspect.Signature, *arguments: str, **keywords: str) -> bool:
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True
