"""Matching a command against a tasklet's `allow` list, by its words."""

import re
import shlex
from collections.abc import Iterable

# A command that a shell would only split into words: no operator, glob or substitution.
_PLAIN = re.compile(r"""(?:[\w@%+=:,./^ \t-]|(?<=\w)~|'[^'\n]*+'|"[^"$`\\\n]*+")*+""")


def split_plain_command(command: str) -> list[str] | None:
    """Splits a command into words. Returns None if a shell would do more, such as expand them."""
    return shlex.split(command) if _PLAIN.fullmatch(command.strip(" \t\n")) else None


def is_allowed(command: str, allow: Iterable[str]) -> bool:
    words = split_plain_command(command) or []
    return any(start and words[: len(start)] == start for start in map(split_plain_command, allow))
