"""The command line's entry point.

This is the only place that turns a known error into one line of advice and an exit code.
"""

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

# Maps each command to its module:function. The function's parameters become the options.
# The function can return an exit code. Returning False exits 1. Returning True or None exits 0.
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
# The one-line summaries that the top-level --help shows. They are kept here, so that --help needn't
# import the commands.
SUMMARIES = {
    "demo": "Play a made-up session locally, with simulated faults.",
    "dev": "Run the receiver's code on this machine.",
    "send": "Sign and send one made-up delivery.",
    "simulate": "Play whole made-up sessions.",
    "status": "Say whether all is well, and what to do if not.",
    "tail": "Follow deliveries live.",
    "replay": "Publish deliveries again.",
    "redrive": "List a subscription's dead letters, or send them again.",
    "secret": "Store or rotate the signing secret.",
    "sessions": "Show sessions, and the work still outstanding in each.",
    "deliveries": "Search, show, dismiss, release or discard deliveries.",
}


def main() -> None:
    # On Windows, piped output isn't UTF-8, so printing a delivery could raise UnicodeEncodeError.
    # Escape any character that can't be encoded.
    cast(io.TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")
    # Python refuses to parse or print very long integers. Lift that limit, because a delivery's
    # JSON can contain an integer of any length.
    sys.set_int_max_str_digits(0)
    try:
        words = [word for word in sys.argv[1:] if not word.startswith("-")]
        make_app(words[0] if words else "")(prog_name=COMMAND)
    except Exception as error:
        # These modules are imported late because they load botocore and rich, which would slow down
        # --help.
        from .errors import explain
        from .terminal import print_note

        if (advice := explain(error)) is None:
            raise
        print_note(f"Error: {advice}", "red")
        sys.exit(2)
    finally:
        try:
            sys.stdout.flush()
        except BrokenPipeError:
            # The program that read our output, such as `head`, has exited. Discard the rest of the
            # output, or Python would print an error when it flushes again at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def make_app(first_word: str | None = None) -> typer.Typer:
    """Build the Typer app.

    To start faster, pass the command's first word, such as "sessions". Only the matching commands
    are then imported.
    """
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback(no_args_is_help=True)(_top)
    for word, summary in SUMMARIES.items():
        is_wanted = first_word in (None, word)
        if is_wanted and word in COMMANDS:
            _add(app, word, COMMANDS[word])
            continue
        group = typer.Typer(help=summary, no_args_is_help=True)
        app.add_typer(group, name=word)
        for name, location in COMMANDS.items():
            if is_wanted and name.startswith(f"{word} "):
                _add(group, name.removeprefix(f"{word} "), location)
    return app


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version  # imported late, because it is slow to load

        print(COMMAND, version(COMMAND))
        raise typer.Exit


_VERSION = typer.Option("--version", callback=_print_version, help="Show the version and exit.")


def _top(version: Annotated[bool, _VERSION] = False) -> None:
    """Receive Votinova's webhooks on AWS: try it locally, then operate your deployed stack."""


class _Strict(TyperCommand):
    """A command that refuses a repeated option, or an option without its value.

    Typer alone would read `--to A --to B` as `--to B`, and `--to --yes` as `--to=--yes`.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        self._refuse_missing_values(ctx, args)
        self._refuse_repeated_options(ctx, args)
        return super().parse_args(ctx, args)

    def _refuse_missing_values(self, ctx: Any, args: list[str]) -> None:
        need_a_value: set[str] = set()
        for parameter in self.params:
            if not getattr(parameter, "is_flag", True):
                need_a_value.update(parameter.opts)
        if "--" in args:  # the words after "--" are never options
            args = args[: args.index("--") + 1]
        for word, following in pairwise(args):
            if word in need_a_value and re.match(r"-[^\d]", following):
                ctx.fail(
                    f"{word} needs a value. If {following} is the value, write {word}={following}."
                )

    def _refuse_repeated_options(self, ctx: Any, args: list[str]) -> None:
        given: list[Any] = self.make_parser(ctx).parse_args(list(args))[2]
        for option in given:
            if given.count(option) > 1 and not option.multiple and not option.is_flag:
                ctx.fail(f"{option.opts[0]} takes one value, and was given more than once.")


def _add(app: typer.Typer, name: str, location: str) -> None:
    """Import the function at `location`, and add it to the app as the command `name`."""
    function = resolve_name(f"{__package__}.{location}")

    @functools.wraps(function)
    def run(**given: Any) -> None:
        result = _call(function, given)
        raise typer.Exit(_exit_code(result))

    options = list(_options(function))
    run.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    run.__annotations__ = {option.name: option.annotation for option in options}
    examples = [f"  {COMMAND} {example}" for example in function.examples]
    # The \b marker stops Typer from rewrapping the examples into one paragraph.
    lines = ["\b", "Examples:", *examples]
    app.command(name, cls=_Strict, epilog="\n".join(lines))(run)


def _exit_code(result: bool | int | None) -> int:
    if result is None or result is True:
        return 0
    return 1 if result is False else result


def _options(function: Any) -> Iterator[inspect.Parameter]:
    """Yield a function's parameters. A dataclass parameter is replaced by its fields."""
    for parameter in inspect.signature(function).parameters.values():
        if is_dataclass(parameter.annotation):
            yield from _options(parameter.annotation)
        else:
            yield parameter.replace(kind=parameter.KEYWORD_ONLY)


def _call(function: Any, given: dict[str, Any]) -> Any:
    """Call a function with the parsed options. A dataclass parameter groups several options."""
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        is_group = is_dataclass(parameter.annotation)
        arguments[name] = _call(parameter.annotation, given) if is_group else given[name]
    return function(**arguments)
