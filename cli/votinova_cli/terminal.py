"""Prints the commands' output: results to standard output, and all else to standard error."""

import json
import re
import sys
import textwrap
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from votinova_shared.commands import COMMAND

from .errors import UserError

STYLES = (
    dict.fromkeys(("ok", "accepted", "published", "forwarded", "done"), "green")
    | dict.fromkeys(("duplicate", "repeat"), "cyan")
    | dict.fromkeys(("note", "skipped", "pending", "held", "kept", "not sent"), "yellow")
    | dict.fromkeys(("running", "waiting", "too old", "too_old", "dismissed"), "yellow")
    | dict.fromkeys(("problem", "refused", "error", "failed", "no record"), "red")
)

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def text(value: object, style: str = "") -> Text:
    """Convert any value to text that is safe to print.

    Control characters are escaped, and Rich's markup is not interpreted.
    """
    characters = (
        character if character.isprintable() else ascii(character)[1:-1] for character in str(value)
    )
    return Text("".join(characters), style)


def styled(word: object, width: int = 0) -> Text:
    """Colour a status word, such as "pending", and pad it to `width`."""
    return text(str(word).ljust(width), STYLES.get(str(word), "dim"))


def print_result(line: Text | str, style: str = "") -> None:
    # With soft_wrap, Rich adds no line breaks, so a long id or URL can be copied in one piece.
    out.print(line if isinstance(line, Text) else text(line, style), soft_wrap=True)


def print_note(line: Text | str, style: str = "") -> None:
    err.print(line if isinstance(line, Text) else text(line, style), soft_wrap=True)


def print_json(value: object) -> None:
    print(json.dumps(value), flush=True)


def on_one_line(valid_json: str) -> str:
    """Return the same JSON on one line of printable ASCII.

    The text is edited directly, because parsing and serialising it could change its numbers.
    """
    # In valid JSON, tabs and line breaks occur only between values, so spaces can replace them.
    # Non-ASCII characters occur only inside strings, so escapes can replace them.
    line = re.sub(r"[\t\r\n]", " ", valid_json)
    return re.sub(r"[^ -~]", lambda character: json.dumps(character[0])[1:-1], line)


def print_grid(rows: Iterable[Iterable[Text]]) -> None:
    """Print rows in aligned columns. Only the last column wraps."""
    cells = [list(row) for row in rows]
    grid = Table.grid(padding=(0, 2))
    for _ in cells[0][:-1]:
        grid.add_column(no_wrap=True)
    grid.add_column(overflow="fold")
    for row in cells:
        grid.add_row(*row)
    out.print(grid)


def print_indented(line: str, indent: int, style: str = "") -> None:
    """Print text wrapped to the terminal's width. Never split a command that the user may copy."""
    if line.startswith(COMMAND):
        print_result(f"  {line}", style)
        return
    # A command in backticks must stay on one line. So replace its spaces with no-break spaces
    # before wrapping, and change them back afterwards.
    plain = text(line).plain
    bound = re.sub(f"`{COMMAND} [^`]*`", lambda command: command[0].replace(" ", "\xa0"), plain)
    width = max(out.width - indent, 20)
    for part in textwrap.wrap(bound, width, break_long_words=False, break_on_hyphens=False):
        print_result(" " * indent + part.replace("\xa0", " "), style)


def confirm(question: str, yes: bool) -> None:
    if yes:
        return
    err.print(text(f"{question} [y/N] "), end="", soft_wrap=True)
    answer = sys.stdin.readline()
    if not sys.stdin.isatty():
        err.print()
    if answer.strip().lower() not in ("y", "yes"):
        raise UserError("Not confirmed, so nothing was done. In a script, pass --yes.")


def keyboard_restorer() -> Callable[[], None]:
    """Return a function that restores the terminal's settings to what they are now.

    This is needed because a killed debugger can leave the terminal's echo turned off.
    """
    if sys.platform == "win32" or not sys.stdin.isatty():
        return lambda: None
    import termios

    settings = termios.tcgetattr(sys.stdin)
    return lambda: termios.tcsetattr(sys.stdin, termios.TCSANOW, settings)


@contextmanager
def progress(title: str, total: int | None) -> Iterator[Callable[[int], None]]:
    columns = (*Progress.get_default_columns()[:2], MofNCompleteColumn())
    bar = Progress(*columns, console=err, transient=total is None, redirect_stdout=False)
    bar.disable = not err.is_terminal
    with bar:
        task = bar.add_task(title, total=total)
        yield lambda steps: bar.advance(task, steps)


def count(number: int, one: str, many: str = "") -> str:
    """Return a number with its noun in the singular or plural, such as "1 row" or "2 rows"."""
    plural = many or f"{one}s"
    return f"{number:,} {one if number == 1 else plural}"


def duration(seconds: float) -> str:
    """Describe a duration in words, such as "90 minutes" or "2 hours"."""
    for unit, size in (("day", 86_400), ("hour", 3600), ("minute", 60)):
        if seconds >= 2 * size:
            return count(int(seconds // size), unit)
    return count(max(0, int(seconds)), "second")
