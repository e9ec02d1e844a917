"""The header and rows of a CSV file, as people and spreadsheets save them."""

import csv
import io
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from graph_nerve.core.errors import UnreadableFile

Records = Iterator[tuple[int, list[str]]]
_HEADER_WITHIN = 30


def normalise_name(name: str) -> str:
    return re.sub(r"[\s_-]+", " ", name).strip().casefold()


def read_sheet(path: Path, expected: Collection[str]) -> tuple[list[str], Records]:
    """Returns the header and the numbered rows below it.

    The header is the early row with the most `expected` names, and then with the most cells.
    If nothing is expected, it is the first row.
    """
    text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise UnreadableFile("it holds NUL bytes: save it as UTF-8 text")
    delimiter, start, header = _header(text, set(map(normalise_name, expected)))
    if not header:
        raise UnreadableFile("it has no header row: name the columns in the first row")

    def rows() -> Records:
        for number, cells in _records(text, delimiter):
            if number <= start or cells == header or cells == ["```"]:  # A chat's code fence.
                continue
            if any(map(str.strip, cells[len(header) :])):
                if len(header) > 1:
                    cure = f"put text that holds {delimiter!r} in quotes"
                    raise UnreadableFile(f"row {number} has more cells than the header: {cure}")
                cells = [f"{delimiter} ".join(cells)]  # A plain list, whose commas are text.
            yield number, cells

    return header, rows()


def _header(text: str, expected: set[str]) -> tuple[str, int, list[str]]:
    candidates: list[tuple[str, int, list[str]]] = []
    for delimiter in ",;\t|":
        early = islice(_records(text, delimiter), _HEADER_WITHIN if expected else 1)
        with suppress(UnreadableFile):  # Quotes make no sense under the wrong delimiter.
            for number, cells in early:
                candidates.append((delimiter, number, cells))

    def merit(candidate: tuple[str, int, list[str]]) -> tuple[int, int]:
        names = [normalise_name(cell) for cell in candidate[2] if cell.strip()]
        return len(expected.intersection(names)), len(names)

    return max(candidates, key=merit, default=(",", 0, []))


def _records(text: str, delimiter: str) -> Records:
    """Yields the rows that are not blank, numbered as a spreadsheet shows them."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, cells in enumerate(reader, 1):
            if any(map(str.strip, cells)):
                yield number, cells
    except csv.Error as error:
        raise UnreadableFile(f"row {number + 1} is not CSV ({error}): check its quotes") from None
