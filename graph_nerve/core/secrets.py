"""Finding secret values in text, however a program has escaped them, and masking them."""

import html
import json
import re
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any
from urllib.parse import quote, quote_plus

from graph_nerve.core.text import make_encodable
from graph_nerve.core.values import CUT_NOTE

PLACEHOLDER = re.compile(r"\[secret ([\w.-]+)\]")
Spelling = Sequence[Sequence[str]]
"""For each character of a secret, the ways to write it."""
Marks = dict[str, str]
"""Maps the offset of each placeholder in a text to the way the secret was escaped there."""
_ESCAPES: dict[str, Callable[[str], str]] = {
    "plain": str,
    "url": lambda text: quote(text, safe=""),
    "path": quote,
    "form": quote_plus,
    "json": lambda text: json.dumps(text)[1:-1],
    "json-utf8": lambda text: json.dumps(text, ensure_ascii=False)[1:-1],
    "json-slash": lambda text: json.dumps(text)[1:-1].replace("/", "\\/"),
    "html": html.escape,
    "shell": lambda text: text.replace("'", "'\"'\"'"),
}
_MOST_ADDED = 100  # A graph that serves for months gets new tokens every hour.


class _Finder:
    """Finds some values, each of which has a name. It never changes, so threads can share it."""

    def __init__(self, names: Mapping[str, str]) -> None:
        self.values = values = sorted(names, key=len, reverse=True)
        self.placeholders = [f"[secret {names[value]}]" for value in values]
        self.spellings = [list(map(_ways_to_write, value)) for value in values]
        # Letters and digits are never escaped, so most texts are ruled out without the pattern.
        self.clues = [max(re.split("[^A-Za-z0-9]", value), key=len) for value in values]
        groups = (f"({_pattern(spelling)})" for spelling in self.spellings)
        self.pattern = re.compile("|".join([*map(re.escape, self.placeholders), *groups]))


class Mask:
    """Replaces each secret with `[secret NAME]`. Masking twice changes nothing more."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = secrets
        self._names = {value.strip(): name for name, value in secrets.items() if value.strip()}
        self._added: dict[str, str] = {}
        self._finder, self._adding = _Finder(self._names), threading.Lock()

    def add(self, name: str, values: Iterable[str]) -> None:
        """Masks these too from now on, such as tokens got in mid-run. `unmask` skips them."""
        with self._adding:
            known = set(self._added)
            for value in values:
                self._added.pop(value, None)  # So that a value in use is never the oldest.
                self._added[value] = name
            if self._added.keys() != known:
                self._added = dict(list(self._added.items())[-_MOST_ADDED:])
                self._finder = _Finder(self._added | self._names)

    def __bool__(self) -> bool:
        return bool(self._finder.spellings)

    def __call__(self, value: Any) -> Any:
        """Masks plain data. A number that holds a secret becomes text."""
        if isinstance(value, str):
            return self.mask_and_mark(value)[0]
        if isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        if type(value) in (int, float) and self and (text := self(str(value))) != str(value):
            return text
        return value

    def mask_and_mark(self, text: str) -> tuple[str, Marks]:
        """Returns the masked text, and the marks of the placeholders that this call put into it."""
        text, growth, finder = make_encodable(text), 0, self._finder
        marks: Marks = {}

        def replace(found: re.Match[str]) -> str:
            nonlocal growth
            if found.lastindex is None:
                return found[0]
            value = finder.values[found.lastindex - 1]
            if way := next((n for n, escape in _ESCAPES.items() if escape(value) == found[0]), ""):
                marks[str(found.start() + growth)] = way
            placeholder = finder.placeholders[found.lastindex - 1]
            growth += len(placeholder) - len(found[0])
            return placeholder

        if any(clue in text for clue in finder.clues):
            text = finder.pattern.sub(replace, text)
        return text, marks

    def unmask(self, text: str, marks: Marks | None) -> str:
        """Puts secrets back at the marked placeholders, or at all of them if `marks` is None."""

        def replace(found: re.Match[str]) -> str:
            way = "plain" if marks is None else marks.get(str(found.start()))
            secret = self._secrets.get(found[1], "").strip()
            return _ESCAPES[way](secret) if way and secret else found[0]

        return PLACEHOLDER.sub(replace, text)

    def safe_length(self, text: str) -> int:
        """Returns how many characters of a streamed `text` can be masked now, whatever follows."""
        return self._find_safe_cuts(text, _start_of_half(text, self._finder.spellings))[0]

    def widen_cuts(self, text: str) -> str:
        """Widens each cut in an output by the length of a secret, which the cut may have split.

        It does so whatever text is there. Otherwise a model could test guesses at a secret's start.
        """
        reach = max(
            (sum(len(ways[0]) for ways in spelling) for spelling in self._finder.spellings),
            default=0,
        )
        parts = CUT_NOTE.split(text) if self else [text]
        for note in range(1, len(parts), 2):
            head, tail = parts[note - 1], parts[note + 1]
            parts[note - 1] = head[: self._find_safe_cuts(head, max(len(head) - reach, 0))[0]]
            parts[note + 1] = tail[self._find_safe_cuts(tail, reach)[1] :]
        return "".join(parts)

    def widen_span(self, text: str, start: int, end: int) -> tuple[int, int]:
        """Widens a span of `text` until neither of its ends splits a secret."""
        if not any(clue in text for clue in self._finder.clues):
            return start, end
        return self._find_safe_cuts(text, start)[0], self._find_safe_cuts(text, end)[1]

    def _find_safe_cuts(self, text: str, place: int) -> tuple[int, int]:
        """Returns the nearest offsets before and after `place` at which a cut splits no secret."""
        spans = (found.span() for found in self._finder.pattern.finditer(text)) if self else ()
        return next(((start, end) for start, end in spans if start < place < end), (place, place))


def _ways_to_write(character: str) -> list[str]:
    """Lists `character` and its URL, JSON, HTML, shell and Python escapes, longest first."""
    if character.isascii() and character.isalnum():
        return [character]
    code, data = ord(character), character.encode(errors="replace")
    ways = {character, f"\\{character}", html.escape(character), f"&#{code};", f"&#x{code:X};"}
    ways |= {json.dumps(character)[1:-1], repr(data)[2:-1], f"\\u{code:04x}", f"\\u{code:04X}"}
    ways |= {f"%{data.hex('%')}", f"%{data.hex('%').upper()}", f"%25{data.hex().upper()}"}
    ways |= {" ": {"+"}, "\n": {"\r\n"}, "'": {"'\"'\"'", "'\\''"}}.get(character, set())
    return sorted(ways, key=lambda way: (-len(way), way))


def _pattern(spelling: Spelling) -> str:
    return "".join(f"(?:{'|'.join(map(re.escape, ways))})" for ways in spelling)


def _start_of_half(text: str, spellings: Sequence[Spelling]) -> int:
    """Returns the offset of an incomplete secret at the end of `text`, else the text's length."""
    end = len(text)
    for spelling in spellings:
        earliest = max(len(text) - sum(len(ways[0]) for ways in spelling), 0)
        firsts = {way[0] for way in spelling[0]}
        starts = (start for start in range(earliest, end) if text[start] in firsts)
        end = next((start for start in starts if _breaks_off(text[start:], spelling)), end)
    return end


def _breaks_off(text: str, spelling: Spelling) -> bool:
    """Checks whether `text` is the start of the secret, but not all of it."""
    places = {0}
    for ways in spelling:
        pairs = [(place, way) for place in places for way in ways]
        if any(len(text) - at < len(way) and way.startswith(text[at:]) for at, way in pairs):
            return True
        if not (places := {at + len(way) for at, way in pairs if text.startswith(way, at)}):
            break
    return False
