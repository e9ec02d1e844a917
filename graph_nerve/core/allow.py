"""Matching a command by its words, for a tasklet's `allow` list and for standing approvals."""

import re
import shlex
from collections.abc import Sequence

# A command that a shell would only split into words: no operator, glob or substitution.
_PLAIN = re.compile(r"""(?:[\w@%+=:,./^ \t-]|(?<=\w)~|'[^'\n]*+'|"[^"$`\\\n]*+")*+""")


def split_plain_command(command: str) -> list[str] | None:
    """Splits a command into words. Returns None if a shell would do more, such as expand them."""
    return shlex.split(command) if _PLAIN.fullmatch(command.strip(" \t\n")) else None


def starts_with(command: str, first_words: Sequence[str]) -> bool:
    """Checks for a plain command that has these first words."""
    words = split_plain_command(command) or []
    return bool(first_words) and words[: len(first_words)] == list(first_words)


def suggest_first_words(words: list[str]) -> list[str]:
    """Returns the words up to the first argument that is no option, as in `python -m pytest`.

    An address, a path or a text seldom comes again, and the program alone may cover too much.
    So with such an argument, the person must choose.
    """
    for count, word in enumerate(words[1:], 2):
        if not word.startswith("-"):
            is_name = re.fullmatch(r"[\w.-]+", word)
            return words[:count] if is_name else []
    return words


def is_same_command(command: str, other: str) -> bool:
    """Compares plain commands by their words, and any others character by character."""
    first, second = (split_plain_command(text) or text.strip(" \t\n") for text in (command, other))
    return first == second
