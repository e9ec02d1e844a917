"""Limits on the data that a model, an action or a server puts into a run, so it can be stored."""

import math
import re
from typing import Any

MAX_BYTES = 1_000_000
MAX_INPUT_BYTES = 20_000_000
"""For a prompt, stdin or the output of `start_with`, which can be read in parts."""
MAX_DEPTH = 50
MIDDLE_NOT_KEPT = b"\n[... %d bytes were not kept ...]\n"
MIDDLE_NOT_READ = b"\n[... %d bytes not read ...]\n"
REST_NOT_READ = b"\n[the rest was not read]"
CUT_NOTE = re.compile(
    r"(\n\[\.\.\. \d+ bytes (?:were not kept|not read) \.\.\.\]\n|\n\[the rest was not read\])"
)
_RESERVED = "__overwrite__"  # In a state update, LangGraph reads this key as a command.


def check_storable(*values: Any, is_state: bool = True, most: int = MAX_BYTES) -> str | None:
    """Says why the values can't be stored, or returns None if they can.

    `is_state` also checks each scalar, since checkpoints accept fewer values than events do.
    """
    room, waiting = most, [(value, 0) for value in values]
    while waiting:
        value, depth = waiting.pop()
        room -= len(value.encode(errors="replace")) + 1 if isinstance(value, str) else 1
        if isinstance(value, dict | list | tuple):
            if depth >= MAX_DEPTH:
                return f"it is nested more than {MAX_DEPTH} levels deep"
            if isinstance(value, dict) and not all(isinstance(key, str) for key in value):
                return "it has a key that is not text"
            items = [*value, *value.values()] if isinstance(value, dict) else value
            waiting += [(item, depth + 1) for item in items]
        elif is_state and (problem := _check_scalar(value)):
            return problem
        if room < 0:
            return f"it is larger than {most // 10**6} MB"
    return None


def _check_scalar(value: Any) -> str | None:
    if isinstance(value, int | float):
        fits = -(2**63) <= value < 2**64 if isinstance(value, int) else math.isfinite(value)
        return None if fits else "it holds a number that doesn't fit 64 bits: send that as text"
    if value == _RESERVED:
        return f"'{_RESERVED}' is a reserved word"
    return None if isinstance(value, str | None) else "it holds a value that is not JSON"


def cut_to_limit(text: str, most: int = MAX_BYTES) -> str:
    """Cuts the middle out of a text that is too long. One that was cut already stays as it is."""
    half = most // 2  # It is encoded in pieces, as a copy of a huge text would be huge too.
    size = sum(len(text[n : n + half].encode(errors="replace")) for n in range(0, len(text), half))
    if size <= most + 1000:
        return text
    head, tail = text[:half].encode(errors="replace"), text[-half:].encode(errors="replace")
    note = MIDDLE_NOT_KEPT % (size - 2 * half)
    return (head[:half] + note + tail[-half:]).decode(errors="replace")


def is_cut(text: str) -> bool:
    """Checks for a text that was cut to the limit. A short one only quotes such a note."""
    return len(text) > MAX_BYTES // 8 and bool(CUT_NOTE.search(text))
