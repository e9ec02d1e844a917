"""Reading a CSV, Excel or JSON Lines file into one mapping for each row."""

import json
import pickle
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import Any, NamedTuple

from graph_nerve.core.errors import TaskletError, UnreadableFile
from graph_nerve.core.number import Number
from graph_nerve.core.text import as_text, did_you_mean, make_encodable, shorten
from graph_nerve.documents.tables.cells import Damaged, Unsaved, column_name
from graph_nerve.documents.tables.headers import find_column, match_columns
from graph_nerve.documents.tables.shape import RULE, is_rule, judge_rows
from graph_nerve.documents.tables.sheet import (
    HEADER_WITHIN,
    Malformed,
    NotText,
    Sheet,
    count_expected,
    find_sheet,
    read_lines,
    read_sheet,
)
from graph_nerve.documents.tables.total_words import is_total_word
from graph_nerve.documents.tables.workbook import WORKBOOKS, open_workbook
from graph_nerve.spec.document import Place

SHEETS = (".csv", ".tsv")
JSON_LINES = (".jsonl", ".ndjson")
MAX_BYTES = 100_000_000
MAX_ROWS = 100_000
_TOO_LARGE = f"it is larger than {MAX_BYTES // 10**6} MB: split it"
_TOO_LONG = f"it has more than {MAX_ROWS:,} rows: split it"
_MAX_NEW_COLUMNS = 50  # That one row may add to a table.
_MAX_COLUMNS = 500
_OTHER_CELLS = "other cells"
_MAX_NOTES = 10


class Unnamed(str):
    """What a column with no header is called."""


class Row(NamedTuple):
    """A row's number, its cells by column, and why it can't be used, if so."""

    number: int
    cells: dict[str, Any]
    problem: str | None = None
    skip: str | None = None
    """What the row is, such as `a total`, if the table's shape shows that it is no data."""
    sheet: str | None = None
    """The name of its sheet, in a workbook."""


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
    skip: str | None = None
    """What the row is, such as `a total`, if the table's shape shows that it is no data."""
    sheet: str | None = None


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


def leave_out_skipped(file: Path, rows: Iterable[Row], warnings: list[str]) -> Iterator[Row]:
    """Yields the rows of data, and names the others in one warning."""
    skipped: dict[str, list[int]] = defaultdict(list)
    for row in rows:
        if row.skip:
            skipped[row.skip].append(row.number)
        else:
            yield row
    if skipped:
        warnings.append(f"{file}: {_describe_skipped(skipped)}")


def _describe_skipped(skipped: Mapping[str, list[int]]) -> str:
    kinds = []
    for reason, numbers in skipped.items():
        listed = ", ".join(map(str, numbers[:_MAX_NOTES]))
        if len(numbers) > _MAX_NOTES:
            listed += f" and {len(numbers) - _MAX_NOTES:,} more"
        noun = "rows" if len(numbers) > 1 else "row"
        kinds.append(f"{noun} {listed} ({reason})")
    return f"skipped as no data: {'; '.join(kinds)}"


def variable_rows(
    file: Path,
    wanted: Collection[str],
    warnings: list[str],
    *,
    sheet: str | None = None,
    encoding: str | None = None,
    all_rows: bool = False,
    scored: Collection[str] = (),
) -> Iterator[VariableRow]:
    """Yields each row as variables, matching its columns loosely to the `wanted` names.

    The `scored` columns hold known answers: they must be there, and must set no variable.
    The rows wait in a temporary file, so that every error and warning comes before the first.
    """
    if file.suffix.lower() == ".json":
        raise TaskletError(f"{file}:1: write one JSON object a line, and name the file .jsonl")
    columns: dict[str, None] = {}
    skipped: dict[str, list[int]] = defaultdict(list)
    count = 0
    with SpooledTemporaryFile(1 << 20) as spool:
        for row in read_rows(file, wanted, warnings, sheet=sheet, encoding=encoding):
            if not columns.keys() >= row.cells.keys():
                _gather_strays(row.cells, columns, wanted)
            columns.update(dict.fromkeys(row.cells))
            if all_rows:
                row = row._replace(skip=None)
            if row.skip:
                skipped[row.skip].append(row.number)
            pickle.dump(row, spool)
            count += 1
        if not count:
            raise TaskletError(f"{file}: it has no rows: write one for each run, below a header")
        if not columns:  # No line was a JSON object.
            raise TaskletError(
                f"{file}: {row.problem or 'it has no JSON object: write one a line'}"
            )
        try:
            names = match_columns(columns, wanted)
            answers = [_find_scored(name, columns, names) for name in scored]
        except UnreadableFile as problem:
            raise TaskletError(f"{file}: {problem}") from None
        if not names:
            raise TaskletError(f"{file}:1: {_why_no_variable(file, wanted, columns)}")
        unread = tuple(column for column in columns if column not in {*names, *answers})
        warnings += [f"{file}: the tasklet reads no variable '{column}'" for column in unread]
        if skipped:
            warnings.append(
                f"{file}: {_describe_skipped(skipped)}. A batch runs them with --all-rows"
            )
        has_label = any(is_total_word(as_text(cell)) for cell in row.cells.values())
        if has_label and not row.skip and not all_rows:
            warnings.append(f"{file}:{row.number}: this looks like a total, and is run as a row")
        spool.seek(0)
        for _ in range(count):
            yield _as_variables(file, pickle.load(spool), names)


def _find_scored(name: str, columns: Collection[str], variables: dict[str, str]) -> str:
    column = find_column(name, columns)
    if not column:
        raise UnreadableFile(f"--expect: it has no column '{name}', only {list_columns(columns)}")
    if column in variables:
        raise UnreadableFile(
            f"--expect: the model would see the answers, as '{column}' sets ${variables[column]}: "
            "name another column, or rename the variable"
        )
    return column


def _gather_strays(cells: dict[str, Any], known: Collection[str], wanted: Collection[str]) -> None:
    """Moves a row's new cells into one if they are many, or else every row would get as wide."""
    new = [
        column for column in cells if column not in known and (known or isinstance(column, Unnamed))
    ]
    if len(new) <= _MAX_NEW_COLUMNS and len(known) < _MAX_COLUMNS:
        return
    read = match_columns(new, wanted)
    strays = {column: cells.pop(column) for column in new if column not in read}
    if strays:
        if _OTHER_CELLS in cells:
            strays[_OTHER_CELLS] = cells[_OTHER_CELLS]
        cells[Unnamed(_OTHER_CELLS)] = as_text(strays)


def list_columns(columns: Iterable[str]) -> str:
    return shorten(", ".join(f"'{shorten(column, 60)}'" for column in columns), 1000)


def _why_no_variable(file: Path, wanted: Collection[str], columns: Collection[str]) -> str:
    if not wanted:
        cure = "put $COLUMN in its prompt, or attach a row's file with --attach '$COLUMN'"
        return f"the tasklet reads no variable: {cure}"
    cure = "name them in a header row, with one run a row below it"
    if file.suffix.lower() in WORKBOOKS:
        cure += ", or choose another sheet with --sheet"
    if columns:
        cure += f". Its columns are {list_columns(columns)}"
    return f"no row sets a variable of the tasklet ({', '.join(sorted(wanted))}): {cure}"


def _as_variables(file: Path, row: Row, names: dict[str, str]) -> VariableRow:
    variables: dict[str, str] = {}
    problem = row.problem
    for column, cell in row.cells.items():
        name = names.get(column)
        if name is None or cell is None or not as_text(cell).strip():
            continue
        if name in variables:
            problem = problem or f"two columns set {name}: keep one"
        problem = problem or unsaved_problem(column, cell)
        variables[name] = as_text(cell)
    blank = frozenset(names.values()).difference(variables)
    place = Place(str(file), row.number)
    return VariableRow(place, variables, row.cells, blank, problem, row.skip, row.sheet)


def unsaved_problem(column: str, cell: object) -> str | None:
    if isinstance(cell, Damaged):
        return f"the cell in '{column}' is damaged: type it again"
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
            problem = f"line {number} is not a JSON object: write one a line"
            yield Row(number, {}, problem, RULE if is_rule([line]) else None)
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
        else _rows_by_column(read_sheet(lines, expected), expected, notes, {})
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
            table = find_sheet(sheet.records(with_addresses=False), expected)
            if table:
                tables[sheet.name] = table
        best = _choose_sheet(tables, expected)
        chosen = next(sheet for sheet in choices if sheet.name == best)
        if chosen.has_more_rows_than(MAX_ROWS + HEADER_WITHIN):
            raise UnreadableFile(_TOO_LONG)
        if name is None and len(names) > 1:
            others = ", ".join(repr(sheet.name) for sheet in sheets if sheet.name != chosen.name)
            notes.append(f"sheet '{chosen.name}' is read, and not {others}: choose with --sheet")
        for row in _rows_by_column(tables[best], expected, notes, chosen.links):
            yield row._replace(sheet=best)
        rest = chosen.notes(with_hidden_rows=False)
        notes += [shorten(note, 200) for note in islice(rest, _MAX_NOTES)]
        more = sum(1 for _ in rest)
        if more:
            notes.append(f"it has {more} more comments or notes, which are in no row")


def _choose_sheet(tables: dict[str, Sheet], expected: Collection[str]) -> str:
    """Returns the sheet with the most `expected` columns. A tie would lose rows: it raises."""
    if not tables:
        raise UnreadableFile("it has no header row: name the columns in the first")
    counts = {name: count_expected(table.header, expected) for name, table in tables.items()}
    most = max(counts.values())
    best = [name for name, count in counts.items() if count == most]
    if any(most) and len(best) > 1:
        raise UnreadableFile(
            f"the sheets {', '.join(map(repr, best))} all have the columns that are read: "
            "put their rows on one sheet, or choose with --sheet"
        )
    return best[0]


def _spare_name(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return Unnamed(name)


def _rows_by_column(
    table: Sheet,
    expected: Collection[str],
    notes: list[str],
    links: Mapping[int, Mapping[int, str]],
) -> Iterator[Row]:
    """`links` has the addresses that cells link to, by row and position. They get a column."""
    header = [name.strip() for name in table.header]
    counts = Counter(filter(None, header))
    repeated = [name for name, count in counts.items() if count > 1]
    if repeated:
        raise UnreadableFile(f"it has two columns '{repeated[0]}': keep one")
    notes += table.doubts()
    read = match_columns(counts, expected)
    used = [place for place, name in enumerate(header) if name in read or name.startswith("$")]
    for (number, texts), skip in judge_rows(table, used, notes):
        cells: dict[str, Any] = dict.fromkeys(counts)
        addresses = links.get(number, {})
        for position, text in enumerate(texts):
            if not text.strip():
                continue
            name = header[position] if position < len(header) else ""
            name = name or _spare_name(f"column {column_name(position)}", counts)
            cells[name] = text if isinstance(text, Unsaved | Number) else text.strip()
            if position in addresses:
                cells[_spare_name(f"{name} link", counts)] = addresses[position]
        problem = f"row {number} {texts.problem}" if isinstance(texts, Malformed) else None
        yield Row(number, cells, problem, skip)
