"""Lets commands take a group of options as one argument, so that each is declared once."""

import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import typer
from typer.core import TyperCommand

Function = Callable[..., Any]


class Group(NamedTuple):
    """In `Annotated[T, Group(build)]`, the parameters of `build` are the options that make a T."""

    build: Function


class _NoRepeats(TyperCommand):
    """Typer would keep the last value of an option, and drop the others without a word."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        given: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for each in given:
            if given.count(each) > 1 and not each.multiple and not each.is_flag:
                ctx.fail(f"{each.opts[0]} takes one value, and was given more than once.")
        return super().parse_args(ctx, args)


def command(app: typer.Typer, name: str, *examples: str) -> Callable[[Function], None]:
    """Add a command. Its function returns False for exit code 1, or another exit code."""

    def register(function: Function) -> None:
        @functools.wraps(function)
        def run(**given: Any) -> None:
            result = _call(function, given)
            raise typer.Exit(int(not result) if isinstance(result, bool) else result or 0)

        options = list(_options(function))
        run.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in options}
        # \b stops the help formatter from joining the lines.
        lines = ["\b", "Examples:", *(f"  votinova-receiver {each}" for each in examples)]
        app.command(name, cls=_NoRepeats, epilog="\n".join(lines))(run)

    return register


def _group(parameter: inspect.Parameter) -> Group | None:
    marks = getattr(parameter.annotation, "__metadata__", ())
    return next((each for each in marks if isinstance(each, Group)), None)


def _options(function: Function) -> Iterator[inspect.Parameter]:
    for parameter in inspect.signature(function).parameters.values():
        group = _group(parameter)
        yield from (
            _options(group.build) if group else [parameter.replace(kind=parameter.KEYWORD_ONLY)]
        )


def _call(function: Function, given: dict[str, Any]) -> Any:
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        group = _group(parameter)
        arguments[name] = _call(group.build, given) if group else given[name]
    return function(**arguments)
