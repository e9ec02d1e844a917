"""A file's content as a text that encodes back to the same bytes, whatever they are."""

import codecs
import hashlib
import os
import re
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Self

from graph_nerve.actions.files.access import MAX_FILE_BYTES, SNIFFED_BYTES, open_file

BOM = "\ufeff"
RAW_BYTES = re.compile("([\udc80-\udcff]+)")
"""In a text, the bytes that are not UTF-8."""
_UTF_16 = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}


@dataclass(frozen=True)
class Content:
    """What a file holds. Its text includes any BOM."""

    data: bytes
    stamp: str = ""
    """For a file that is too large to hold: its size and time. `data` is then only its ends."""

    @classmethod
    def of(cls, file: IO[bytes]) -> Self:
        status = os.fstat(file.fileno())
        if status.st_size <= MAX_FILE_BYTES:
            return cls(file.read())
        start = file.read(SNIFFED_BYTES)
        file.seek(-SNIFFED_BYTES, os.SEEK_END)
        return cls(start + file.read(SNIFFED_BYTES), f"{status.st_size}@{status.st_mtime_ns}")

    @property
    def is_whole(self) -> bool:
        return not self.stamp

    @cached_property
    def digest(self) -> str:
        return self.stamp or hashlib.sha256(self.data).hexdigest()[:32]

    @cached_property
    def encoding(self) -> str:
        if encoding := _UTF_16.get(self.data[:2]):
            with suppress(UnicodeDecodeError):
                if "\0" not in self.data.decode(encoding):
                    return encoding
        return "utf-8"

    @cached_property
    def text(self) -> str:
        return self.data.decode(self.encoding, "surrogateescape")

    @property
    def is_binary(self) -> bool:
        return "\0" in self.text[:SNIFFED_BYTES]

    @property
    def has_other_encoding(self) -> bool:
        """Whether it is text, but in an encoding that we can't know, such as Latin-1."""
        may_have = self.is_whole and not self.is_binary and not self.text.isascii()
        return may_have and bool(RAW_BYTES.search(self.text))

    @property
    def line_end(self) -> str:
        """The line end that most of its lines have."""
        return "\r\n" if self.text.count("\r\n") * 2 > self.text.count("\n") else "\n"

    def encode(self, text: str) -> bytes:
        return text.encode(self.encoding, "surrogateescape")

    def restyle(self, text: str) -> str:
        """Gives a new text this one's BOM and line ends. A line that stays keeps its own end."""
        if self.is_binary:
            return text
        bom = BOM if self.text.startswith(BOM) or text.startswith(BOM) else ""
        *lines, rest = text.removeprefix(BOM).split("\n")
        ends: defaultdict[str, deque[str]] = defaultdict(deque)
        has_mixed_ends = 0 < self.text.count("\r\n") < self.text.count("\n")
        if has_mixed_ends:
            for line in self.text.removeprefix(BOM).split("\n")[:-1]:
                ends[line.removesuffix("\r")].append("\r\n" if line.endswith("\r") else "\n")
        usual = self.line_end

        def finish(line: str) -> str:
            own = ends.get(line.removesuffix("\r"))
            end = own.popleft() if own else usual
            return line + ("\n" if line.endswith("\r") else end)

        return bom + "".join(map(finish, lines)) + rest


def read_content(path: Path, mode: str = "rb") -> Content:
    with open_file(path, mode) as file:
        return Content.of(file)
