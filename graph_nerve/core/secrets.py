"""Finding secret values in text, however a program has escaped them, and masking them."""

import html
import json
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from graph_nerve.core.text import encodable
from graph_nerve.core.values import CUT_NOTE

PLACEHOLDER = re.compile(r"\[secret ([\w.-]+)\]")
Spelling = Sequence[Sequence[str]]
"""For each character of a secret, the ways to write it."""


class Mask:
    """Replaces each secret with `[secret NAME]`. Masking twice changes nothing more."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = secrets
        names = {value.strip(): name for name, value in secrets.items() if value.strip()}
        values = sorted(names, key=len, reverse=True)
        self._placeholders = [f"[secret {names[value]}]" for value in values]
        self._spellings = [list(map(_ways_to_write, value)) for value in values]
        self._backwards = [
            [[way[::-1] for way in ways] for ways in one[::-1]] for one in self._spellings
        ]
        # Letters and digits are never escaped, so most texts are ruled out without the pattern.
        self._clues = [max(re.split("[^A-Za-z0-9]", value), key=len) for value in values]
        groups = (f"({_pattern(one)})" for one in self._spellings)
        self._pattern = re.compile("|".join([*map(re.escape, self._placeholders), *groups]))

    def __bool__(self) -> bool:
        return bool(self._spellings)

    def __call__(self, value: Any) -> Any:
        """Masks plain data. A number that holds a secret becomes text."""
        if isinstance(value, str):
            return self.marked(value)[0]
        if isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        if type(value) in (int, float) and self and (text := self(str(value))) != str(value):
            return text
        return value

    def marked(self, text: str) -> tuple[str, list[int]]:
        """The masked text, and where in it this call has put a placeholder."""
        text, marks, growth = encodable(text), [], 0
        if not self:
            return text, []

        def replace(found: re.Match[str]) -> str:
            nonlocal growth
            if found.lastindex is None:
                return found[0]
            placeholder = self._placeholders[found.lastindex - 1]
            marks.append(found.start() + growth)
            growth += len(placeholder) - len(found[0])
            return placeholder

        text = self._without_halves(text)
        if any(clue in text for clue in self._clues):
            text = self._pattern.sub(replace, text)
        return text, marks

    def unmasked(self, text: str, marks: Collection[int] | None) -> str:
        """Puts secrets back where `marked` took them out. With no `marks`, at every placeholder."""

        def replace(found: re.Match[str]) -> str:
            is_ours = marks is None or found.start() in marks
            return self._secrets.get(found[1], found[0]) if is_ours else found[0]

        return PLACEHOLDER.sub(replace, text)

    def settled(self, text: str) -> int:
        """How much of `text` can be masked now, whatever text follows it."""
        if not self:
            return len(text)
        end = _start_of_half(text, self._spellings)
        across = (found.start() for found in self._pattern.finditer(text) if found.end() > end)
        return min(end, next(across, end))

    def _without_halves(self, text: str) -> str:
        """Drops what may be a piece of a secret on either side of a cut."""
        parts = CUT_NOTE.split(text)
        for note in range(1, len(parts), 2):
            for side, step, spellings in ((-1, 1, self._spellings), (1, -1, self._backwards)):
                # The cut may have broken a character too.
                part = parts[note + side][::step].rstrip("\N{REPLACEMENT CHARACTER}")
                if (end := _start_of_half(part, spellings)) < len(part):
                    parts[note + side] = f"{part[:end]}…"[::step]
        return "".join(parts)


def _ways_to_write(character: str) -> list[str]:
    """As it is, or as a URL, JSON, HTML, a shell or Python would escape it. Longest first."""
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
    """Where a secret begins that `text` breaks off, else the length of `text`."""
    end = len(text)
    for spelling in spellings:
        earliest = max(len(text) - sum(len(ways[0]) for ways in spelling), 0)
        firsts = {way[0] for way in spelling[0]}
        starts = (start for start in range(earliest, end) if text[start] in firsts)
        end = next((start for start in starts if _breaks_off(text[start:], spelling)), end)
    return end


def _breaks_off(text: str, spelling: Spelling) -> bool:
    places = {0}
    for ways in spelling:
        pairs = [(place, way) for place in places for way in ways]
        if any(len(text) - at < len(way) and way.startswith(text[at:]) for at, way in pairs):
            return True
        if not (places := {at + len(way) for at, way in pairs if text.startswith(way, at)}):
            break
    return False
