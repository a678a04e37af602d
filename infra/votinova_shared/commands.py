"""Builds every command that the product prints, in a terminal or in an alarm's e-mail."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple, Self

COMMAND = "votinova-receiver"
TRY_A_REPLAY = "replay --since 1d --dry-run"  # where only a person knows when a fault began


class Address(NamedTuple):
    """The options that lead a command to one receiver and no other, in whichever shell."""

    options: str

    @classmethod
    def of(cls, **named: str | None) -> Self:
        """The values aren't quoted, since at synth they can be CloudFormation's references."""
        return cls(" ".join(f"--{name} {value}" for name, value in named.items() if value))

    def command(self, *words: str, ids: Sequence[str] = ()) -> str:
        if any(id.startswith("-") for id in ids):  # or it would pass for an option
            return f"{self.command(*words)} -- {shlex.join(ids)}"
        return f"{shlex.join([COMMAND, *words, *ids])} {self.options}"

    def quoted(self, words: str, *ids: str) -> str:
        """For a sentence."""
        return f"`{self.command(*words.split(), ids=ids)}`"
