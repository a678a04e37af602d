"""Builds the commands that are suggested to users, in a terminal or in an alarm's e-mail."""

import shlex
from collections.abc import Sequence
from typing import NamedTuple, Self

COMMAND = "votinova-receiver"
# An example command for messages. The user replaces `1d` with how far back to replay.
TRY_A_REPLAY = "replay --since 1d --dry-run"


class Address(NamedTuple):
    """The command-line options that select one receiver, such as `--stack` and `--region`."""

    options: str

    @classmethod
    def of(cls, **named: str | None) -> Self:
        """Build the command-line options from their names and values, leaving out empty values.

        The values aren't shell-quoted. During synth a value can be a CDK token, like `${Token[1]}`.
        Quoting that would leave needless quotes around the real value in the deployed text.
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
