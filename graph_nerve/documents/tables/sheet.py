"""The header and rows of a CSV file or a sheet, as people and spreadsheets save them."""

import importlib.util
import io
import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from itertools import chain, islice, takewhile, tee
from pathlib import Path
from typing import Any, NamedTuple

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.core.text import shorten
from graph_nerve.documents.encoding import declared
from graph_nerve.documents.tables.headers import letters_of, loose_names, normalise_name


class Record(NamedTuple):
    """A row that is not blank, with the number that a spreadsheet shows for it."""

    number: int
    cells: list[str]


Records = Iterator[Record]
HEADER_WITHIN = 30
TOTAL = "a total"
_MAX_CELL = 10_000_000  # So that a quote that is never closed can't fill memory.
_NOT_TEXT = re.compile("[\ud800-\udfff]")


class NotText(UnreadableFile):
    """A file's bytes are not text in the encoding that it is read in."""


class _BadQuotes(UnreadableFile):
    """A CSV file's quotes don't pair up, so there is no telling where its rows end."""


class Malformed(list[str]):
    """The cells of a row that can't be matched to the columns."""

    def __init__(self, cells: list[str], problem: str) -> None:
        super().__init__(cells)
        self.problem = problem


class NotData(list[str]):
    """The cells of a row that its workbook shows to be no data, such as a hidden one."""

    def __init__(self, cells: list[str], reason: str) -> None:
        super().__init__(cells)
        self.reason = reason


class Sheet(NamedTuple):
    """A table's header and rows."""

    above: list[Record]
    """The rows above the header, such as a title."""
    header_row: int
    header: list[str]
    rows: Records

    def doubts(self) -> list[str]:
        """Says which row is the header, unless it is the first."""
        if not self.above:
            return []
        text = " / ".join(" ".join(filter(str.strip, cells)) for _, cells in self.above)
        return [f"row {self.header_row} is taken as the header, below {shorten(text, 80)!r}"]


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """Yields a file's lines with their ends. Without an encoding or a BOM, it is UTF-8."""
    with path.open("rb") as raw:
        encoding = encoding or (declared(raw.peek(4)[:4], path.name) or "utf-8").upper()
        number = 0
        try:
            with io.TextIOWrapper(raw, encoding, "surrogateescape", newline="") as file:
                for line in file:
                    # A NUL in the first line tells of UTF-16. A later one spoils only its row.
                    if _NOT_TEXT.search(line) or (not number and "\0" in line):
                        raise UnicodeError
                    number += 1
                    yield line.removeprefix("\ufeff") if number == 1 else line
        except UnicodeError:
            raise NotText(f"line {number + 1} is not {encoding} text: save it as UTF-8") from None
        except LookupError:
            raise UnreadableFile(f"'{encoding}' is no encoding: name one like cp1252") from None


def read_sheet(lines: Iterator[str], expected: Collection[str]) -> Sheet:
    """Finds a CSV file's delimiter and header, and streams the rows below it."""
    headers: dict[str, Record] = {}
    bad_quotes = None
    for delimiter in ",;\t|":
        lines, start = tee(lines)  # A pipe can be read only once.
        early: list[Record] = []
        try:
            early.extend(islice(_records(start, delimiter), HEADER_WITHIN))
        except _BadQuotes as problem:  # Quotes make no sense under the wrong delimiter.
            bad_quotes = bad_quotes or problem
        if early:
            is_list = not expected and _is_list(early)
            headers[delimiter] = early[0] if is_list else _find_header(early, expected)
    if not headers:
        raise bad_quotes or UnreadableFile("it has no header row: name the columns in the first")
    scores = {
        sign: (count_expected(header.cells, expected), _width(header))
        for sign, header in headers.items()
    }
    best = max(scores, key=lambda sign: scores[sign])
    return _split_at(headers[best], _records(lines, best, headers[best]))


def find_sheet(records: Records, expected: Collection[str]) -> Sheet | None:
    """Finds the header among rows that are already split into cells. None if there are none."""
    early = list(islice(records, HEADER_WITHIN))
    if not early:
        return None
    header = _find_header(early, expected)
    return _split_at(header, chain(early, records))


def _find_header(early: Sequence[Record], expected: Collection[str]) -> Record:
    """Returns the first row with the most `expected` names, or else the first that is wide."""
    counts = {record.number: count_expected(record.cells, expected) for record in early}
    most = max(counts.values())
    if any(most):
        first, *later = (record for record in early if counts[record.number] == most)
        # One cell above a blank row may be a title that happens to be a column's name.
        may_be_title = _width(first) == 1 and first.number + 1 not in dict(early)
        if may_be_title and later and _width(later[0]) > 1:
            return later[0]
        return first
    # The second widest row sets the measure, as one row may have a remark beside it.
    full_width = min(sorted(map(_width, early))[-2:])
    for record in early:
        width = _width(record)
        if width > 1 and not record.cells[0].strip():  # A pivot table's corner is empty.
            width += 1
        if width > full_width * 2 / 3:
            return record
    return early[0]


def count_expected(cells: list[str], expected: Collection[str]) -> tuple[int, int]:
    """Returns how many `expected` names a row has: spelt loosely, and then exactly."""
    filled = list(filter(None, cells))
    loose = set(chain.from_iterable(map(loose_names, filled))) - {""}
    exact = {normalise_name(cell.removeprefix("$")) for cell in filled}
    return (
        len(loose.intersection(map(letters_of, expected))),
        len(exact.intersection(map(normalise_name, expected))),
    )


def _width(record: Record) -> int:
    return sum(map(bool, map(str.strip, record.cells)))


def _is_list(early: Sequence[Record]) -> bool:
    """Tells one column whose text has commas from a table under a title and a blank line."""
    header = _find_header(early, set()).number
    numbers = {record.number for record in early}
    return len(early[0].cells) == 1 and (header - 1 in numbers or header + 1 not in numbers)


def _split_at(header: Record, records: Records) -> Sheet:
    if isinstance(header.cells, Malformed):
        raise UnreadableFile(f"row {header.number} {header.cells.problem}")
    above = list(takewhile(lambda record: record != header, records))  # Consumes the header too.
    return Sheet(above, header.number, header.cells, records)


def _records(lines: Iterator[str], delimiter: str, header: Record | None = None) -> Records:
    """Yields the rows that are not blank, numbered as a spreadsheet shows them."""
    written: list[str] = []

    def remembered() -> Iterator[str]:
        for line in lines:
            written.append(line)
            yield line

    csv = _own_csv()
    number = 0
    reader = csv.reader(remembered(), delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        number += 1
        written.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            is_long = "limit" in str(error)
            problem = f"is not CSV ({error}): check its quotes"
            if is_long:
                problem += ", or shorten the cell"
            if len(written) > 1 or (is_long and written[0].count('"') % 2):
                raise _BadQuotes(f"row {number} {problem}") from None
            line = written[0].rstrip("\r\n")
            if is_long:
                line = shorten(line, 200)
                problem = f"has a cell of over {_MAX_CELL:,} characters: shorten it"
            cells = Malformed([line], problem)
        if header and number > header.number and any(map(str.strip, cells[len(header.cells) :])):
            if len(header.cells) == 1:  # A plain list, whose commas are text.
                cells = ["".join(written).rstrip("\r\n")]
            else:
                cure = f"put text that holds {delimiter!r} in quotes"
                cells = Malformed(cells, f"has more cells than the header: {cure}")
        if any("\0" in line for line in written):
            shown = [cell.replace("\0", "\N{SYMBOL FOR NULL}") for cell in cells]
            cells = Malformed(shown, "holds a NUL character: remove it")
        if any(map(str.strip, cells)):
            yield Record(number, cells)


@cache
def _own_csv() -> Any:
    """Loads our own instance of Python's CSV parser, as its limit on a cell is module-wide."""
    spec = importlib.util.find_spec("_csv")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(_MAX_CELL)
    return module
