"""Reads the log that $LOG names. Every answer says what it leaves out."""

import bz2
import gzip
import lzma
import os
import re
import sys
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from graph_nerve.documents.encoding import declared

LOG = Path(os.environ["LOG"]).expanduser()
SHOWN_ERRORS, LINES_BEFORE, LINE_LENGTH = 10, 2, 400
ERROR_WORDS = ("error", "fatal", "panic", "exception", "critical", "fail", "killed", "segfault")
_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_CONTROLS = re.compile("[\x02-\x06\x0e-\x1a\x1c-\x1f]")  # Not those that terminals and FIX use.


def find_errors() -> str:
    """Shows the first errors of the log, each with the lines before it."""
    shown: list[str] = []
    before: deque[str] = deque(maxlen=LINES_BEFORE)
    later: Counter[str] = Counter()
    found, lines = 0, Lines()
    for number, line in lines:
        folded = line.casefold()
        words = [word for word in ERROR_WORDS if word in folded]
        if not words:
            before.append(f"{number}-{_shorten(line)}")
            continue
        found += 1
        if found > SHOWN_ERRORS:
            later.update(words)
            continue
        shown += [*before, f"{number}:{_shorten(line)}"]
        before.clear()
    if not found:
        shown.append(f"No line has any of these words: {', '.join(ERROR_WORDS)}.")
    if later:
        counts = ", ".join(f"{count} with '{word}'" for word, count in later.items())
        shown.append(f"[{found - SHOWN_ERRORS} later lines are left out ({counts}): search_log]")
    return "\n".join([*shown, *lines.notes()])


def _shorten(line: str) -> str:
    """The first errors are part of the task, which must fit the model's window."""
    if len(line) <= LINE_LENGTH:
        return line
    error = re.search("|".join(ERROR_WORDS), line, re.IGNORECASE)
    left_out = f"[{len(line) - LINE_LENGTH} more characters: search_log]"
    half = LINE_LENGTH // 2
    if not error or error.end() <= half:
        return f"{line[:LINE_LENGTH]} {left_out}"
    start = min(max(error.start() - 50, half), len(line) - half)
    return f"{line[:half]} ... {line[start : start + half]} {left_out}"


def search_log(
    text: Annotated[str, Field(description="The text to look for.")],
    most: Annotated[int, Field(description="How many lines to show.")] = 20,
) -> str:
    """Shows the lines of the log that hold a text."""
    wanted, lines = text.casefold(), Lines()
    matches = (f"{number}:{line}" for number, line in lines if wanted in line.casefold())
    shown = list(islice(matches, max(most, 1))) or ["No line has that."]
    left_out = sum(1 for _ in matches)
    if left_out:
        shown.append(
            f"[{left_out} later lines are left out: raise most, or look for a longer text]"
        )
    return "\n".join([*shown, *lines.notes()])


class Lines:
    """One pass over the log's numbered lines."""

    def __init__(self) -> None:
        self._undecoded = 0

    def __iter__(self) -> Iterator[tuple[int, str]]:
        open_log = _OPENERS.get(LOG.suffix.lower(), open)
        with open_log(LOG, "rb") as file:
            encoding = declared(file.read(4), LOG.name) or "utf-8"
        with open_log(LOG, "rt", encoding=encoding, errors="replace") as file:
            for number, line in enumerate(file, 1):
                if "\ufffd" in line:
                    self._undecoded += 1
                # A crash, or a rotation that truncates the file, leaves runs of NUL in a log.
                yield number, line.replace("\0", "").lstrip("\ufeff").rstrip("\n")

    def notes(self) -> list[str]:
        if not self._undecoded:
            return []
        return [
            f"[{self._undecoded} lines are not UTF-8: \ufffd stands for their unread bytes, "
            "so look only for ASCII text]"
        ]


def _check_log() -> None:
    if not LOG.is_file():
        raise ValueError("there is no such file")
    filled = (line for _, line in Lines() if line.strip())
    start = "\n".join(islice(filled, 100))
    if not start:
        raise ValueError("it is empty")
    if len(_CONTROLS.findall(start)) > len(start) / 50:
        raise ValueError("it is binary")
    if LOG.suffix.lower() in _OPENERS:
        deque(filled, maxlen=0)  # Only reading to its end shows that an archive is whole.


# This file is loaded before the first request, so no model is asked about a log it can't read.
try:
    _check_log()
except (OSError, EOFError, ValueError, lzma.LZMAError, zlib.error) as error:
    sys.exit(f"can't read {LOG} ({error}): set LOG to a text file, or one in .gz, .bz2 or .xz")
