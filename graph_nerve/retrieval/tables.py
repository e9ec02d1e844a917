"""The text of each row of a CSV, Excel, JSON Lines or Parquet file, as people save them."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path
from typing import Any

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.core.number import Number
from graph_nerve.core.text import as_text, did_you_mean, shorten
from graph_nerve.documents.tables.headers import normalise_name
from graph_nerve.documents.tables.rows import JSON_LINES, SHEETS, json_lines
from graph_nerve.documents.tables.sheet import (
    Malformed,
    Sheet,
    find_sheet,
    read_lines,
    read_sheet,
)
from graph_nerve.documents.tables.workbook import WORKBOOKS, open_workbook
from graph_nerve.machine.stop import StopSignal
from graph_nerve.spec.integrations import Rag

Rows = Iterator[tuple[str, Sequence[Any] | UnreadableFile]]
"""Each row's place, and its cells: the text, then those that `below` names. Or what is wrong."""

_NO_NUMBER = {"", "-", "na", "n/a", "null", "none"}


class _WrongColumns(UnreadableFile):
    """A table lacks a column that was asked for."""


def rows(path: Path, rag: Rag, stop: StopSignal, notes: list[str]) -> Iterator[tuple[str, str]]:
    """Yields the place and text of each row that has text and passes `below`.

    `notes` gets the rows that are left out as bad, and the headers that are in doubt.
    """
    has_rows = False
    bad_rows = 0
    first_problem = None
    try:
        for place, cells in TABLES[path.suffix.lower()](path, rag, notes):
            stop.check()
            try:
                text = _text(place, cells, rag)
            except UnreadableFile as problem:
                bad_rows += 1
                first_problem = first_problem or problem
                continue
            if text:
                has_rows = True
                yield place, text
    finally:
        if first_problem:
            notes.append(f"bad rows are left out, {bad_rows} in all: {first_problem}")
    if not has_rows:
        cause = "no row has text and passes 'below'" if rag.below else "no row has text"
        raise first_problem or UnreadableFile(cause)


def _text(place: str, cells: Sequence[Any] | UnreadableFile, rag: Rag) -> str:
    if isinstance(cells, UnreadableFile):
        raise cells
    cell, *scores = cells
    text = "" if cell is None else as_text(cell).strip()
    bounds = zip(scores, rag.below.items(), strict=True)
    passes = text and all(_number(score, name, place) < most for score, (name, most) in bounds)
    return text if passes else ""


def _number(cell: Any, column: str, place: str) -> float:
    """Parses a cell as a number. An empty cell gives NaN, which is below no bound."""
    if isinstance(cell, Number):
        return cell.value
    if isinstance(cell, int | float):
        return cell
    text = str(cell).strip().replace("\N{MINUS SIGN}", "-")
    if text.lower() in _NO_NUMBER or re.fullmatch(r"#N/A|#[A-Z/0]+[!?]", text):  # Or #DIV/0!
        return math.nan
    if not re.fullmatch(r"[-+]?[1-9]\d{0,2},\d{3}", text):  # 1,234 is ambiguous.
        with suppress(ValueError):
            return float(text.replace(",", "."))
    raise UnreadableFile(f"{place} has '{shorten(text, 40)}' in '{column}': write it like 1234.5")


def _named_columns(rag: Rag) -> list[str]:
    return [rag.column, *rag.below] if rag.column else list(rag.below)


def _position(header: Sequence[str], wanted: str) -> int:
    found = [position for position, name in enumerate(header) if name == wanted]
    found = found or [
        position
        for position, name in enumerate(header)
        if normalise_name(name) == normalise_name(wanted)
    ]
    if not found:
        hint = shorten(did_you_mean(wanted, filter(str.strip, header)), 200)
        raise _WrongColumns(f"it has no column '{wanted}': {hint}")
    if len(found) > 1:
        raise _WrongColumns(f"it has {len(found)} columns '{wanted}': rename the others")
    return found[0]


def _picker(header: Sequence[str], rag: Rag) -> Callable[[Sequence[Any]], list[Any]]:
    """Returns a function that takes a row's cells, and gives its text and its `below` cells."""
    positions = [_position(header, name) for name in _named_columns(rag)]
    is_list = sum(bool(name.strip()) for name in header) == 1

    def pick(cells: Sequence[Any]) -> list[Any]:
        picked = [cells[position] if position < len(cells) else None for position in positions]
        if rag.column:
            return picked
        return [_describe([] if is_list else header, cells), *picked]

    return pick


def _describe(header: Sequence[str], cells: Iterable[Any]) -> str:
    """Writes a `name: value` line for each cell that is not empty."""
    lines = []
    for name, cell in zip_longest(header, cells):
        text = as_text(cell) if isinstance(cell, dict | list | bool) else str(cell).strip()
        if cell is not None and text:
            lines.append(f"{name.strip()}: {text}" if name and name.strip() else text)
    return "\n".join(lines)


def _sheet_rows(sheet: Sheet, rag: Rag, notes: list[str], prefix: str = "") -> Rows:
    pick = _picker(sheet.header, rag)
    notes += [prefix + doubt for doubt in sheet.doubts()]
    if not _named_columns(rag):
        for number, cells in sheet.above:
            yield f"{prefix}row {number}", [_line(cells)]
    for number, cells in sheet.rows:
        place = f"{prefix}row {number}"
        if isinstance(cells, Malformed):
            yield place, UnreadableFile(f"{place} {cells.problem}")
        else:
            yield place, pick(cells)


def _line(cells: list[str]) -> str:
    return " ".join(filter(str.strip, cells))


def _report_rows(sheet: Sheet, notes: list[str], name: str) -> Rows:
    """Reads a sheet that may hold several tables, each below an empty row and perhaps a title."""
    notes += [f"{name}, {doubt}" for doubt in sheet.doubts()]
    yield name, [_line(sheet.header)]  # Many sheets are notes or forms, with no header.
    yield from ((f"{name}, row {number}", [_line(cells)]) for number, cells in sheet.above)
    header = sheet.header
    last_number = sheet.header_row
    follows_blank_row = has_title = had_numbers = False
    for number, cells in sheet.rows:
        place = f"{name}, row {number}"
        width = sum(map(bool, cells))
        if number > last_number + 1:
            follows_blank_row = True
        last_number = number
        has_numbers = any(isinstance(cell, Number) for cell in cells)
        if sum(map(bool, header)) == 1 or (follows_blank_row and width == 1):
            has_title = True
            yield place, [_describe([], cells)]
            continue
        differs_from_rows_above = had_numbers or (has_title and len(cells) != len(header))
        if follows_blank_row and differs_from_rows_above and not has_numbers:
            header = cells
            notes.append(f"{place} is taken as the header of another table")
            yield place, [_line(cells)]
        else:
            yield place, [_describe(header, cells)]
        follows_blank_row = False
        has_title = False
        had_numbers = has_numbers


def _csv(path: Path, rag: Rag, notes: list[str]) -> Rows:
    return _sheet_rows(read_sheet(read_lines(path), _named_columns(rag)), rag, notes)


def _workbook(path: Path, rag: Rag, notes: list[str]) -> Rows:
    lacking: dict[str, UnreadableFile] = {}
    found = False
    columns = _named_columns(rag)
    with path.open("rb") as file, open_workbook(file) as sheets:
        for worksheet in sheets:
            name = f"sheet {worksheet.name}"
            table = find_sheet(worksheet.records(with_addresses=not columns), columns)
            if not columns:
                if table:
                    yield from _report_rows(table, notes, name)
                yield from ((name, [note]) for note in worksheet.notes())
            elif table:
                try:
                    yield from _sheet_rows(table, rag, notes, f"{name}, ")
                    found = True
                except _WrongColumns as problem:
                    lacking[name] = problem
    if lacking and not found:
        raise next(iter(lacking.values()))
    notes += [f"{name} is left out, as {problem}" for name, problem in lacking.items()]


def _json_lines(path: Path, rag: Rag, notes: list[str]) -> Rows:
    lacking: UnreadableFile | None = None
    found = False
    for number, record, flaw, *_ in json_lines(read_lines(path)):
        if flaw and not record:  # A row that only holds half a character is still indexed.
            yield f"row {number}", UnreadableFile(flaw)
            continue
        try:
            cells = _picker(list(record), rag)(list(record.values()))
        except _WrongColumns as problem:  # Writers leave out the keys of empty cells.
            lacking = lacking or problem
        else:
            found = True
            yield f"row {number}", cells
    if lacking and not found:
        raise lacking


def _parquet(path: Path, rag: Rag, notes: list[str]) -> Rows:
    from pyarrow.parquet import ParquetFile

    # Without a buffer size, each column of a row group is read whole.
    with ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        header = file.schema_arrow.names
        names = [header[_position(header, name)] for name in _named_columns(rag)]
        if not rag.column:  # Binary columns hold such things as pictures.
            names = [
                column.name for column in file.schema_arrow if "binary" not in str(column.type)
            ] + names
        names = list(dict.fromkeys(names))
        pick = _picker(names, rag)
        number = 0
        for batch in file.iter_batches(4096, columns=names):
            for cells in zip(*(batch[name].to_pylist() for name in names), strict=True):
                number += 1
                yield f"row {number}", pick(cells)


TABLES: dict[str, Callable[[Path, Rag, list[str]], Rows]] = {
    **dict.fromkeys(SHEETS, _csv),
    **dict.fromkeys(WORKBOOKS, _workbook),
    **dict.fromkeys(JSON_LINES, _json_lines),
    ".parquet": _parquet,
}
