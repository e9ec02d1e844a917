"""Matching a command against a tasklet's `allow` list, by its words."""

import re
import shlex
from collections.abc import Iterable

# Unquoted, only characters that mean nothing to a shell. In double quotes, no substitution.
_PLAIN = re.compile(r"""(?:[\w@%+=:,./^ \t-]|(?<=\w)~|'[^'\n]*+'|"[^"$`\\\n]*+")*+""")


def split_plain_command(command: str) -> list[str] | None:
    """The words that a shell would run. None if it would do anything more, such as expand them."""
    return shlex.split(command) if _PLAIN.fullmatch(command.strip(" \t\n")) else None


def is_allowed(command: str, allow: Iterable[str]) -> bool:
    words = split_plain_command(command) or []
    return any(start and words[: len(start)] == start for start in map(split_plain_command, allow))
