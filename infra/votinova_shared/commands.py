"""Builds every command that the product prints, in a terminal or in an alarm's e-mail."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple, Self

COMMAND = "votinova-receiver"
# The replay command to suggest when a fault's start time is unknown. `1d` is only an example.
TRY_A_REPLAY = "replay --since 1d --dry-run"


class Address(NamedTuple):
    """The options, such as `--stack`, that make a command reach one particular receiver.

    With these options, a printed command reaches the same receiver from any shell.
    """

    options: str

    @classmethod
    def of(cls, **named: str | None) -> Self:
        """Build an address from option names and values, leaving out empty values.

        The values aren't shell-quoted, because during synth they can be CloudFormation references.
        """
        return cls(" ".join(f"--{name} {value}" for name, value in named.items() if value))

    def command(self, *words: str, ids: Sequence[str] = ()) -> str:
        # An id that starts with `-` would be read as an option, unless it comes after `--`.
        if any(id.startswith("-") for id in ids):
            return f"{self.command(*words)} -- {shlex.join(ids)}"
        return f"{shlex.join([COMMAND, *words, *ids])} {self.options}"

    def quoted(self, words: str, *ids: str) -> str:
        """Return the command in backticks, for use inside a sentence."""
        return f"`{self.command(*words.split(), ids=ids)}`"
