"""Reading texts that no request can hold: part by part, with what is known so far carried along."""

import re
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TypeVar

from graph_nerve.core.headers import Headers
from graph_nerve.core.text import count_tokens, head_within

T = TypeVar("T")

SMALLEST_PART = 50
"""In tokens."""
# Where a part may end, best first: before a page or a file, a hunk, a paragraph, a line, and so on.
_BREAKS = [
    re.compile(pattern)
    for pattern in (
        r"\n(?=\[(page|slide|sheet) |diff --git |=== |#+ )",
        r"\n(?=@@)",
        r"\n\n",
        r"\n",
        r"[.!?] |。",
        r"\s",
    )
]


@dataclass(frozen=True)
class Source:
    """A text to read, or the piece of it that is in one part."""

    text: str
    name: str = ""
    header: str = ""
    """The earlier lines that a piece needs to be understood, such as its table's header."""


@dataclass(frozen=True)
class Part:
    """As much as one request holds: several short sources, or a piece of a long one."""

    number: int
    pieces: list[Source]
    percent: int
    """How much of the whole has been read after this part."""


class PartTooLong(Exception):
    """The part could not be answered, and a shorter one might be."""


def read_in_parts(
    sources: Iterable[Source], known: T, room: Callable[[T], int], read: Callable[[T, Part], T]
) -> T:
    """Returns what is known once `read` has had every part, each of at most `room` tokens.

    If `read` raises `PartTooLong`, that part and all later ones are made half as long.
    """
    waiting = deque(_Unread(source) for source in sources)
    total = sum(len(unread.source.text) for unread in waiting)
    number, done, longest = 1, 0, float("inf")
    while waiting:
        pieces = _next_pieces(waiting, int(min(room(known), longest)))
        size = sum(len(piece.text) for piece in pieces)
        try:
            known = read(known, Part(number, pieces, 100 * (done + size) // max(total, 1)))
        except PartTooLong:
            longest = sum(map(_tokens_of, pieces)) // 2
            if longest < SMALLEST_PART:
                raise
            continue
        for piece in pieces:
            waiting[0].pass_over(piece.text)
            if waiting[0].is_done:
                waiting.popleft()
        number, done = number + 1, done + size
    return known


@dataclass
class _Unread:
    source: Source
    start: int = 0
    headers: Headers = field(default_factory=Headers)

    @property
    def is_done(self) -> bool:
        return self.start == len(self.source.text)

    def peek(self, tokens: int) -> Source:
        """Returns the rest if it fits in `tokens`, or else as much as ends at a natural break."""
        ahead = self.source.text[self.start : self.start + 3 * tokens + 3]
        header = head_within(self.headers.needed_by(ahead), tokens // 3)
        piece = replace(self.source, text="", header=header)
        text = head_within(ahead, max(tokens - _tokens_of(piece), tokens // 3))
        if self.start + len(text) < len(self.source.text):
            text = _up_to_break(text)
        return replace(piece, text=text)

    def pass_over(self, text: str) -> None:
        self.start += len(text)
        self.headers.follow(text)


def _next_pieces(waiting: deque[_Unread], room: int) -> list[Source]:
    """Only a source that is too long for a part of its own is split."""
    first, *others = waiting
    pieces = [first.peek(room)]
    if first.start + len(pieces[0].text) < len(first.source.text):
        return pieces
    room -= _tokens_of(pieces[0])
    for unread in others:
        room -= _tokens_of(unread.source)
        if room < 0:
            break
        pieces.append(unread.source)
    return pieces


def _tokens_of(piece: Source) -> int:
    """Counts the name twice, as it stands before and after the text."""
    return count_tokens(piece.header + piece.text) + 2 * count_tokens(piece.name) + 2


def _up_to_break(text: str) -> str:
    """Gives up a fifth of the text for a good break, and more only to keep a line whole."""
    for pattern in _BREAKS:
        earliest = len(text) // 5 if pattern.pattern == r"\n" else len(text) * 4 // 5
        ends = [found.end() for found in pattern.finditer(text, earliest)]
        if ends:
            return text[: ends[-1]]
    return text
