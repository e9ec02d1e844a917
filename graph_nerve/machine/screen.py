"""What a terminal would show of a stream in the end: no colours, and each progress bar once.

A terminal emulator such as pyte wraps long lines, expands tabs, and takes seconds for a megabyte.
"""

import codecs
import re

from graph_nerve.core.values import MAX_BYTES
from graph_nerve.machine.pipes import Capture

_ROWS = 200
_COLUMNS = 10_000
"""How far back the cursor can go. Text beyond that is final."""
_LONGEST_CODE = 4096
_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
_CONTROL = re.compile(
    r"(\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[ -/]*[0-~]?|[\r\x07\x08])"
)
_UNFINISHED = re.compile(r"(?:\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?|[ -/]*)|\r)\Z")
_COMMAND = re.compile(r"\x1b\[(\d{0,5})[\d;]*([@-~])")


class Screen:
    """A terminal with no edges. It keeps the first and last 500 kB of what it has shown."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._unfinished = ""
        self._clear()

    def add(self, chunk: bytes) -> None:
        text = self._unfinished + self._decoder.decode(chunk)
        found = _UNFINISHED.search(text, max(len(text) - _LONGEST_CODE, 0))
        self._unfinished = found[0] if found else ""
        text = text.removesuffix(self._unfinished)
        text = _COLOUR.sub("", text).replace("\r\n", "\n")
        is_plain = not any(control in text for control in "\x1b\r\x07\x08")  # Far faster.
        for number, part in enumerate([text] if is_plain else _CONTROL.split(text)):
            if number % 2:  # The split alternates between text and codes.
                self._obey(part)
            elif part:
                self._write(part)

    def take(self, *, is_final: bool = True) -> str:
        """Returns what is shown, and starts again with an empty screen."""
        if is_final:
            self._write(self._decoder.decode(b"", final=True))
        self._final.add("\n".join(self._rows).encode())
        text = self._final.text()
        self._clear()
        return text

    def put_back(self, text: str) -> None:
        """Restores the end of what was taken."""
        self._write(text)

    def _clear(self) -> None:
        self._final = Capture(MAX_BYTES)
        self._rows = [""]
        self._row = self._column = 0
        self._saved = 0, 0

    def _write(self, text: str) -> None:
        line, newline, rest = text.partition("\n")
        self._overwrite(line)
        while newline and self._row < len(self._rows) - 1:
            line, newline, rest = rest.partition("\n")
            self._move(self._row + 1, 0)
            self._overwrite(line)
        if newline:
            self._rows += rest.rsplit("\n", _ROWS)  # The first may be many rows, which are final.
            self._row = len(self._rows) - 1
            self._column = len(self._rows[-1])
            old = len(self._rows) - _ROWS
            if old > 0:
                self._final.add(("\n".join(self._rows[:old]) + "\n").encode())
                del self._rows[:old]
                self._row -= old
                self._saved = self._saved[0] - old, self._saved[1]
        if self._column > _COLUMNS:
            self._final.add("\n".join(self._rows).encode())
            self._rows = [""]
            self._row = 0
            self._column = 0

    def _overwrite(self, text: str) -> None:
        if text:
            row = self._rows[self._row]
            end = self._column + len(text)
            self._rows[self._row] = row[: self._column].ljust(self._column) + text + row[end:]
            self._column = end

    def _move(self, row: int, column: int) -> None:
        self._row = min(max(row, 0), len(self._rows) - 1)
        self._column = min(max(column, 0), _COLUMNS)

    def _obey(self, code: str) -> None:
        """Moves the cursor or erases. Other codes, such as a window's title, show nothing."""
        row = self._row
        column = self._column
        shown = self._rows[self._row]
        found = _COMMAND.fullmatch(code)
        name, mode = (found[2], int(found[1] or 0)) if found else (code, 0)
        count = mode or 1
        match name:
            case "\r":
                self._rows[row], self._column = shown.rstrip(" "), 0  # Blanks are how bars erase.
            case "A" | "F":
                self._move(row - count, column if name == "A" else 0)
            case "B" | "E":
                self._move(row + count, column if name == "B" else 0)
            case "C":
                self._move(row, column + count)
            case "D" | "\x08":
                self._move(row, column - count)
            case "G":
                self._move(row, count - 1)
            case "K" if mode == 1:
                self._rows[row] = " " * (column + 1) + shown[column + 1 :]
            case "K":
                self._rows[row] = "" if mode else shown[:column]
            case "J" if not mode:
                self._rows[row:] = [shown[:column]]
            case "J" | "H" | "\x1bc":  # A cleared screen can still be scrolled back to.
                self._move(len(self._rows), 0)
                self._write("\n" if self._rows[-1] else "")
            case "s" | "\x1b7":
                self._saved = row, column
            case "u" | "\x1b8":
                self._move(*self._saved)
