"""How much of an output is kept, and the notes that stand for the rest."""

import re

KEPT_BYTES = 1_000_000
MIDDLE_NOT_KEPT = b"\n[... %d bytes were not kept ...]\n"
MIDDLE_NOT_READ = b"\n[... %d bytes not read ...]\n"
REST_NOT_READ = b"\n[the rest was not read]"
_NOTE = re.compile(
    r"\n\[(\.\.\. \d+ bytes (were not kept|not read) \.\.\.|the rest was not read)\]"
)


def is_truncated(output: str) -> bool:
    return bool(_NOTE.search(output))
