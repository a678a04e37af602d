"""The entry point. Known errors become one line of advice and an exit code, here alone."""

import functools
import inspect
import io
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import is_dataclass
from itertools import pairwise
from pkgutil import resolve_name
from typing import Annotated, Any, cast

import typer
from typer.core import TyperCommand

from votinova_shared.commands import COMMAND

# A command is a function. Its parameters are the options, and its docstring is the help. It returns
# False for exit code 1, or another exit code.
COMMANDS = {
    "demo": "local.demo:demo",
    "dev": "local.dev:dev",
    "send": "sending.send:send",
    "simulate": "sending.send:simulate",
    "status": "status.command:status",
    "tail": "tail:tail",
    "replay": "replay.replay:replay",
    "redrive": "replay.redrive:redrive",
    "secret set": "secret:set_secret",
    "sessions list": "sessions.commands:list_sessions",
    "sessions show": "sessions.commands:show_session",
    "deliveries list": "deliveries.listing:list_deliveries",
    "deliveries show": "deliveries.show:show_delivery",
    "deliveries dismiss": "deliveries.dismiss:dismiss",
    "deliveries release": "deliveries.held:release",
    "deliveries discard": "deliveries.held:discard",
}
# The top of the help has a line for each first word. They stand here, so it loads no command.
SUMMARIES = {
    "demo": "Play a live session locally, faults included.",
    "dev": "Serve the real receiver on this machine.",
    "send": "Sign and send one made-up delivery.",
    "simulate": "Play whole made-up sessions.",
    "status": "Say whether all is well, and what to do if not.",
    "tail": "Follow deliveries live.",
    "replay": "Publish deliveries again.",
    "redrive": "List a subscription's dead letters, or send them again.",
    "secret": "Store or rotate the signing secret.",
    "sessions": "See whole sessions, and what is outstanding.",
    "deliveries": "Search the ledger, dismiss work, and settle held rows.",
}


def main() -> None:
    # A pipe on Windows isn't UTF-8, and a delivery can hold any letter.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    sys.set_int_max_str_digits(0)  # a signed body can hold a number of any length
    try:
        words = [word for word in sys.argv[1:] if not word.startswith("-")]
        make_app(words[0] if words else "")(prog_name=COMMAND)
    except Exception as error:
        from .errors import explain  # these load botocore and rich, which the help does without
        from .terminal import print_note

        if (advice := explain(error)) is None:
            raise
        print_note(f"Error: {advice}", "red")
        sys.exit(2)
    finally:
        try:
            sys.stdout.flush()
        except BrokenPipeError:  # the reader has left, and Python would complain as it exits
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def make_app(first_word: str | None = None) -> typer.Typer:
    """Only the commands under the first word are imported, or with None all of them."""
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(no_args_is_help=True)(_top)
    for word, summary in SUMMARIES.items():
        is_wanted = first_word in (None, word)
        if is_wanted and word in COMMANDS:
            _add(app, word, COMMANDS[word])
            continue
        app.add_typer(group := typer.Typer(help=summary, no_args_is_help=True), name=word)
        for name, location in COMMANDS.items():
            if is_wanted and name.startswith(f"{word} "):
                _add(group, name.removeprefix(f"{word} "), location)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version  # slow to load

        print(COMMAND, version(COMMAND))
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, help="Show the version and exit.")


def _top(version: Annotated[bool, _VERSION] = False) -> None:
    """Receive Votinova's webhooks on AWS: try it locally, then operate your deployed stack."""


class _Strict(TyperCommand):
    """Typer would keep only an option's last value, and take even another option for a value."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        params: list[Any] = self.params
        need_a_value = {
            name for it in params if not getattr(it, "is_flag", True) for name in it.opts
        }
        for word, following in pairwise(args[: args.index("--") + 1] if "--" in args else args):
            if word in need_a_value and re.match(r"-[^\d]", following):
                ctx.fail(f"{word} needs a value. If that is {following}, write {word}={following}.")
        given: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            if given.count(option) > 1 and not option.multiple and not option.is_flag:
                ctx.fail(f"{option.opts[0]} takes one value, and was given more than once.")
        return super().parse_args(ctx, args)


def _add(app: typer.Typer, name: str, location: str) -> None:
    function = resolve_name(f"{__package__}.{location}")

    @functools.wraps(function)
    def run(**given: Any) -> None:
        result = _call(function, given)
        raise typer.Exit(int(not result) if isinstance(result, bool) else result or 0)

    options = list(_options(function))
    run.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in options}
    # \b stops the help formatter from joining the lines.
    lines = ["\b", "Examples:", *(f"  {COMMAND} {each}" for each in function.examples)]
    app.command(name, cls=_Strict, epilog="\n".join(lines))(run)


def _options(function: Any) -> Iterator[inspect.Parameter]:
    """A parameter whose type is a dataclass stands for the options that are its fields."""
    for parameter in inspect.signature(function).parameters.values():
        if is_dataclass(parameter.annotation):
            yield from _options(parameter.annotation)
        else:
            yield parameter.replace(kind=parameter.KEYWORD_ONLY)


def _call(function: Any, given: dict[str, Any]) -> Any:
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        is_group = is_dataclass(parameter.annotation)
        arguments[name] = _call(parameter.annotation, given) if is_group else given[name]
    return function(**arguments)
