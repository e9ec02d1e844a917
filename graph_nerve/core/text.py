"""Measuring, shortening and escaping text."""

import hashlib
import json
import re
import string
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import Any

_WORDLIKE = (string.ascii_lowercase + " ").encode()
# Control characters but tab and newline, direction overrides, and lone surrogates.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)


def count_tokens(text: str) -> int:
    """Estimates tokens, erring high: small tokenizers spend one on each digit or rare byte."""
    data = text.encode(errors="replace")
    dense = len(data.translate(None, _WORDLIKE))
    return dense + (len(data) - dense + 2) // 3


def clip(text: str, tokens: int, hint: Callable[[int], str] = lambda offset: "") -> str:
    """Cuts the middle out of `text` to fit about `tokens`, leaving a note that `hint` adds to."""
    if count_tokens(text) <= tokens:
        return text
    head, tail = kept_ends(text, tokens)
    missing = len(text) - len(head) - len(tail)
    return f"{head}\n[... {missing} characters left out{hint(len(head))} ...]\n{tail}"


def kept_ends(text: str, tokens: int) -> tuple[str, str]:
    """Returns the head and the tail that `clip` keeps of a text that is too long."""
    half = max(tokens - 50, 0) // 2
    return head_within(text, half), head_within(text[::-1], half)[::-1]


def output_id(text: str) -> str:
    """Returns the id by which `read_output` finds a text that was shortened."""
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def head_within(text: str, tokens: int) -> str:
    head = text[: tokens * 3]
    while (size := count_tokens(head)) > tokens:
        head = head[: len(head) * tokens // size]
    return head


def make_printable(text: str) -> str:
    """Escapes the characters that could control a terminal."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def make_encodable(text: str) -> str:
    """Replaces lone surrogates, which JSON and argv can carry but which can't be stored or sent."""
    return text.encode(errors="replace").decode()


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else _ENCODER.encode(value)


def first_line(said: object) -> str:
    return str(said).strip().partition("\n")[0]


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """Returns a hint for an error message: the closest choice, or else all of them."""
    names = list(choices)
    likely = get_close_matches(word.lower(), names, n=1)
    return f"did you mean '{likely[0]}'?" if likely else f"choose from: {', '.join(names)}"


def decode_bytes(data: bytes, encoding: str = "utf-8", errors: str = "strict") -> str:
    """Returns the text of a file, with no BOM and with plain line ends."""
    return data.decode(encoding, errors).removeprefix("\ufeff").replace("\r\n", "\n")


def decode_text(data: bytes) -> str:
    """Decodes UTF-8 as `decode_bytes` does. Raises `ValueError` for binary data too."""
    if b"\0" in data:
        raise ValueError("it holds NUL bytes")
    return decode_bytes(data)
