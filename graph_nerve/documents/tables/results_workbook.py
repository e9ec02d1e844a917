"""A batch's results as an xlsx workbook."""

import re
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import chain, islice
from typing import IO, Any

from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell
from openpyxl.styles import Alignment, Font, PatternFill
from openpyxl.utils import get_column_letter

from graph_nerve.core.number import Number
from graph_nerve.core.text import as_text
from graph_nerve.views.results import Results, Wrong

LONG_CELLS = "long cells"
_RED = PatternFill("solid", fgColor="FFC7CE")
_MAX_CELL = 32_767
_CODE = re.compile(r"0\d+")  # Such as a postal code, which as a number would lose its zeros.
_PART = 4000  # It fits a cell even if every character needs an escape.
_MAX_WIDTH = 60
_MAX_WRAPPED = 1000  # A longer text would make its row fill the screen.
# What XML can't hold or would change, and text that would read as the format's escape for that.
_NEEDS_ESCAPE = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")


def write_workbook(results: Results, file: IO[bytes]) -> int:
    """Writes row by row. Returns how many cells were too long, and went to a second sheet."""
    book = Workbook(write_only=True)
    long_cells = 0
    sheet = book.create_sheet("results")
    rows = iter(results)
    first = list(islice(rows, 100))
    _lay_out(sheet, [results.header, *first])
    _add_header(sheet, results.header)
    for number, row in enumerate(chain(first, rows), 2):
        cells = []
        for column, value in enumerate(row, 1):
            if isinstance(value, bool):  # Without a format, LibreOffice may show 1 and 0.
                cells.append(_format_cell(sheet, value, '"TRUE";"TRUE";"FALSE"'))
                continue
            if value is None or _is_exact(value):
                cells.append(value)
                continue
            if isinstance(value, Number) and _is_exact(value.value) and not _CODE.fullmatch(value):
                cells.append(_format_cell(sheet, value.value, value.code))
                continue
            text = str(value) if isinstance(value, date) else as_text(value)
            if len(_escape(text).encode("utf-16-le")) > 2 * _MAX_CELL:
                text = _move_aside(book, f"{get_column_letter(column)}{number}", text)
                long_cells += 1
            cells.append(_text_cell(sheet, text))
            if isinstance(value, Wrong):
                cells[-1].fill = _RED
        sheet.append(cells)
    book.save(file)
    return long_cells


def _lay_out(sheet: Any, rows: list[Sequence[object]]) -> None:
    """Sizes the columns by these first rows, and fits a printout to the width of one page."""
    sheet.freeze_panes = "A2"
    sheet.print_title_rows = "1:1"
    sheet.print_options.gridLines = True
    sheet.page_setup.orientation = "landscape"
    sheet.page_setup.fitToHeight = 0
    sheet.sheet_properties.pageSetUpPr.fitToPage = True
    for number, column in enumerate(zip(*rows, strict=True), 1):
        longest = max(len(str(value)) for value in column)
        # A later date in a narrower column would show as ###.
        sheet.column_dimensions[get_column_letter(number)].width = min(
            max(longest + 3, 12), _MAX_WIDTH
        )


def _is_exact(value: object) -> bool:
    """Checks that a spreadsheet can hold the value: it has 15 digits, and no year before 1900."""
    if isinstance(value, date):
        return value.year > 1900
    return isinstance(value, int | float) and abs(value) < 10**15


def _move_aside(book: Any, address: str, text: str) -> str:
    """Writes a long text in parts to the second sheet, and returns what stands in its place."""
    if LONG_CELLS not in book.sheetnames:
        _add_header(book.create_sheet(LONG_CELLS), ["cell", "part", "text"])
    sheet = book[LONG_CELLS]
    for part, start in enumerate(range(0, len(text), _PART), 1):
        sheet.append([address, part, _text_cell(sheet, text[start : start + _PART])])
    return f"[cut: the sheet '{LONG_CELLS}' has all {len(text):,} characters] {text[:_PART]}"


def _add_header(sheet: Any, names: Iterable[str]) -> None:
    cells = [_text_cell(sheet, name) for name in names]
    for cell in cells:
        cell.font = Font(name="Calibri", size=11, bold=True)
    sheet.append(cells)


def _format_cell(sheet: Any, value: float, code: str) -> Any:
    cell = WriteOnlyCell(sheet, value)
    cell.number_format = code
    return cell


def _text_cell(sheet: Any, text: str) -> Any:
    cell = WriteOnlyCell(sheet, _escape(str(text)))
    cell.data_type = "s"  # Else `=1+1` is a formula, and `#N/A` an error.
    if _MAX_WIDTH < len(text) <= _MAX_WRAPPED:
        cell.alignment = Alignment(wrap_text=True)
    return cell


def _escape(text: str) -> str:
    text = text.encode(errors="backslashreplace").decode()
    return _NEEDS_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
