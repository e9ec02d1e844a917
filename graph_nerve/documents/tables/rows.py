"""Reading a CSV, Excel or JSON Lines file into one mapping for each row."""

import json
import pickle
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from itertools import islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

from graph_nerve.core.errors import TaskletError, UnreadableFile
from graph_nerve.core.number import Number
from graph_nerve.core.text import as_text, did_you_mean, make_encodable, shorten
from graph_nerve.documents.tables.cells import Unsaved, column_name
from graph_nerve.documents.tables.sheet import (
    HEADER_WITHIN,
    Malformed,
    NotText,
    Sheet,
    find_sheet,
    normalise_name,
    read_lines,
    read_sheet,
)
from graph_nerve.documents.tables.workbook import WORKBOOKS, open_workbook
from graph_nerve.spec.document import Place

SHEETS = (".csv", ".tsv")
JSON_LINES = (".jsonl", ".ndjson")
MAX_BYTES = 100_000_000
MAX_ROWS = 100_000
_TOO_LARGE = f"it is larger than {MAX_BYTES // 10**6} MB: split it"
_TOO_LONG = f"it has more than {MAX_ROWS:,} rows: split it"
_SUMS = ("total", "totals", "grand total", "sum")
_MAX_NOTES = 10


class Unnamed(str):
    """What a column with no header is called."""


class Row(NamedTuple):
    """A row's number, its cells by column, and why it can't be used, if so."""

    number: int
    cells: dict[str, Any]
    problem: str | None = None


class VariableRow(NamedTuple):
    """A row of a file, as the variables of a run."""

    place: Place
    variables: dict[str, str]
    cells: dict[str, Any]
    """The row as it is shown. An empty cell is None."""
    blank: frozenset[str] = frozenset()
    """The wanted names that have a column, and no value in this row."""
    problem: str | None = None
    """Why the row can't be run. The message does not repeat the place."""


def read_rows(
    file: Path,
    expected: Collection[str],
    warnings: list[str],
    *,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Iterator[Row]:
    """Yields the rows below the header, which `expected` names find. An empty cell is None."""
    notes: list[str] = []
    try:
        if file.stat().st_size > MAX_BYTES:
            raise UnreadableFile(_TOO_LARGE)
        for count, row in enumerate(_rows(file, expected, notes, sheet, encoding), 1):
            if count > MAX_ROWS:
                raise UnreadableFile(_TOO_LONG)
            yield row
    except OSError as error:
        raise TaskletError(f"{file}: can't be read: {error.strerror or error}") from None
    except NotText as problem:
        cure = "or name its encoding, as in --encoding cp1252"
        raise TaskletError(f"{file}: {problem}, {cure}") from None
    except UnreadableFile as problem:
        raise TaskletError(f"{file}: {problem}") from None
    finally:
        warnings += [f"{file}: {note}" for note in notes]


def variable_rows(
    file: Path,
    wanted: Collection[str],
    warnings: list[str],
    *,
    sheet: str | None = None,
    encoding: str | None = None,
) -> Iterator[VariableRow]:
    """Yields each row as variables, matching its columns loosely to the `wanted` names.

    The rows wait in a temporary file, so that every error and warning comes before the first.
    """
    if file.suffix.lower() == ".json":
        raise TaskletError(f"{file}:1: write one JSON object a line, and name the file .jsonl")
    spellings = {normalise_name(name): name for name in wanted}
    expected = [*wanted, *(f"${name}" for name in wanted)]
    names: dict[str, str | None] = {}
    count = 0
    with SpooledTemporaryFile(1 << 20) as spool:
        for row in read_rows(file, expected, warnings, sheet=sheet, encoding=encoding):
            for column in row.cells:
                if column not in names:
                    names[column] = spellings.get(normalise_name(column.removeprefix("$")))
            pickle.dump(_as_variables(file, row, names), spool)
            count += 1
        if count and not names:  # No line was a JSON object.
            raise TaskletError(f"{file}: {row.problem}")
        if not any(names.values()):
            raise TaskletError(f"{file}:1: {_why_no_variable(file, wanted)}")
        unread = [column for column, name in names.items() if name is None]
        warnings += [f"{file}: the tasklet reads no variable '{column}'" for column in unread]
        if any(normalise_name(as_text(cell)).rstrip(":") in _SUMS for cell in row.cells.values()):
            warnings.append(f"{file}:{row.number}: this looks like a total, and is run as a row")
        spool.seek(0)
        named = frozenset(filter(None, names.values()))
        for _ in range(count):
            spooled = pickle.load(spool)
            yield spooled._replace(blank=named.difference(spooled.variables))


def _why_no_variable(file: Path, wanted: Collection[str]) -> str:
    if not wanted:
        cure = "put $COLUMN in its prompt, or attach a row's file with --attach '$COLUMN'"
        return f"the tasklet reads no variable: {cure}"
    cure = "name them in a header row, with one run a row below it"
    if file.suffix.lower() in WORKBOOKS:
        cure += ", or choose another sheet with --sheet"
    return f"no row sets a variable of the tasklet ({', '.join(sorted(wanted))}): {cure}"


def _as_variables(file: Path, row: Row, names: dict[str, str | None]) -> VariableRow:
    variables: dict[str, str] = {}
    problem = row.problem
    for column, cell in row.cells.items():
        name = names[column]
        if name is None or cell is None or not as_text(cell).strip():
            continue
        if name in variables:
            problem = problem or f"two columns set {name}: keep one"
        problem = problem or unsaved_problem(column, cell)
        variables[name] = as_text(cell)
    return VariableRow(Place(str(file), row.number), variables, row.cells, problem=problem)


def unsaved_problem(column: str, cell: object) -> str | None:
    if not isinstance(cell, Unsaved):
        return None
    return f"the formula in '{column}' has no saved value: open the workbook and save it"


def json_lines(lines: Iterable[str]) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            cells = {**json.loads(line)}
            written = as_text(cells) if "\\u" in line else ""
        except (ValueError, TypeError, RecursionError):
            yield Row(number, {}, f"line {number} is not a JSON object: write one a line")
            continue
        whole = make_encodable(written)
        if whole != written:
            problem = f"line {number} holds half a character, such as \\ud83d: mend or remove it"
            yield Row(number, json.loads(whole), problem)
        elif cells:
            yield Row(number, cells)


def _rows(
    file: Path, expected: Collection[str], notes: list[str], sheet: str | None, encoding: str | None
) -> Iterator[Row]:
    suffix = file.suffix.lower()
    if suffix in WORKBOOKS:
        return _workbook(file, expected, notes, sheet)
    if suffix in (".xls", ".xlsb", ".ods", ".numbers"):
        raise UnreadableFile(f"{suffix} files are not read: save it as .xlsx")
    if sheet is not None:
        raise UnreadableFile("only a workbook has sheets: leave out --sheet")
    lines = _within_limit(read_lines(file, encoding))
    return (
        json_lines(lines)
        if suffix in JSON_LINES
        else _rows_by_column(read_sheet(lines, expected), notes)
    )


def _within_limit(lines: Iterator[str]) -> Iterator[str]:
    size = 0
    for line in lines:
        size += len(line)
        if size > MAX_BYTES:  # A pipe has no size to check beforehand.
            raise UnreadableFile(_TOO_LARGE)
        yield line


def _workbook(
    file: Path, expected: Collection[str], notes: list[str], name: str | None
) -> Iterator[Row]:
    with file.open("rb") as stream, open_workbook(stream) as sheets:
        names = [sheet.name for sheet in sheets]
        if name is None:
            choices = [sheet for sheet in sheets if not sheet.is_hidden]
        else:
            choices = [sheet for sheet in sheets if sheet.name.casefold() == name.casefold()]
            if not choices:
                raise UnreadableFile(f"it has no sheet '{name}': {did_you_mean(name, names)}")
        tables = {}
        for sheet in choices:
            table = find_sheet(sheet.records(), expected)
            if table:
                tables[sheet.name] = table
        best = _choose_sheet(tables, expected)
        chosen = next(sheet for sheet in choices if sheet.name == best)
        if chosen.has_more_rows_than(MAX_ROWS + HEADER_WITHIN):
            raise UnreadableFile(_TOO_LONG)
        if name is None and len(names) > 1:
            others = ", ".join(repr(sheet.name) for sheet in sheets if sheet.name != chosen.name)
            notes.append(f"sheet '{chosen.name}' is read, and not {others}: choose with --sheet")
        yield from _rows_by_column(tables[best], notes)
        rest = chosen.notes()
        notes += [shorten(note, 200) for note in islice(rest, _MAX_NOTES)]
        more = sum(1 for _ in rest)
        if more:
            notes.append(f"it has {more} more comments or notes, which are in no row")


def _choose_sheet(tables: dict[str, Sheet], expected: Collection[str]) -> str:
    """Returns the sheet with the most `expected` columns. A tie would lose rows: it raises."""
    if not tables:
        raise UnreadableFile("it has no header row: name the columns in the first")
    wanted = set(map(normalise_name, expected))
    counts = {
        name: len(wanted.intersection(map(normalise_name, table.header)))
        for name, table in tables.items()
    }
    most = max(counts.values())
    best = [name for name, count in counts.items() if count == most]
    if most and len(best) > 1:
        raise UnreadableFile(
            f"the sheets {', '.join(map(repr, best))} all have the columns that are read: "
            "put their rows on one sheet, or choose with --sheet"
        )
    return best[0]


def _spare_name(position: int, taken: Collection[str]) -> str:
    name = f"column {column_name(position)}"
    while name in taken:
        name += "_"
    return Unnamed(name)


def _rows_by_column(table: Sheet, notes: list[str]) -> Iterator[Row]:
    header = [name.strip() for name in table.header]
    counts = Counter(filter(None, header))
    repeated = [name for name, count in counts.items() if count > 1]
    if repeated:
        raise UnreadableFile(f"it has two columns '{repeated[0]}': keep one")
    notes += table.doubts()
    has_repeat = False
    for number, texts in table.rows:
        cells: dict[str, Any] = dict.fromkeys(counts)
        for position, text in enumerate(texts):
            if text.strip():
                name = header[position] if position < len(header) else ""
                name = name or _spare_name(position, counts)
                cells[name] = text if isinstance(text, Unsaved | Number) else text.strip()
        if texts == table.header and not has_repeat:
            has_repeat = True
            notes.append(f"row {number} repeats the header, and is read as a row")
        problem = f"row {number} {texts.problem}" if isinstance(texts, Malformed) else None
        yield Row(number, cells, problem)
