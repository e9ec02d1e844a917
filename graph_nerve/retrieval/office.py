"""What an Office file holds: its kind, its unpacked size, and the cells of a workbook."""

import zipfile
from collections.abc import Iterator
from contextlib import closing
from datetime import datetime, time
from typing import Any, BinaryIO

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.spec.sheet import Records

WORKBOOKS = (".xlsx", ".xlsm")
SUFFIXES = (".docx", ".pptx", *WORKBOOKS)
ZIP = b"PK\x03\x04"
MAX_MARKUP = 30_000_000  # A parsed tree takes some 30 times the memory of its XML or HTML.
MAX_UNPACKED = 500_000_000
_COMPOUND = b"\xd0\xcf\x11\xe0"  # The container of the old formats, and of encrypted new ones.


def inspect(file: BinaryIO) -> str:
    """Returns `word`, `ppt` or `xl`. It reads only the list of members, so a bomb costs nothing."""
    if file.read(len(_COMPOUND)) == _COMPOUND:
        raise UnreadableFile(
            "it is locked, or in an old format: save it as .docx, .pptx or .xlsx with no password"
        )
    with zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    file.seek(0)
    folders = {member.filename.partition("/")[0] for member in members}
    kind = next((kind for kind in ("word", "ppt", "xl") if kind in folders), None)
    if kind is None:
        raise UnreadableFile("it is a zip archive, and no Office document: unpack it")
    markup = sum(one.file_size for one in members if one.filename.endswith((".xml", ".rels")))
    if markup > MAX_MARKUP or sum(member.file_size for member in members) > MAX_UNPACKED:
        raise UnreadableFile(
            f"it unpacks to over {MAX_MARKUP // 10**6} MB of XML or {MAX_UNPACKED // 10**6} MB in "
            f"all: {'save its sheets as CSV' if kind == 'xl' else 'split it'}"
        )
    return kind


def sheets(file: BinaryIO) -> Iterator[tuple[str, Records]]:
    """Yields each sheet's name, and its rows that are not blank."""
    # Not markitdown: it goes through pandas, which reads 007 as 7 and NA as an empty cell.
    from openpyxl import load_workbook

    with closing(load_workbook(file, read_only=True, data_only=True, keep_links=False)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # Some programs store a wrong size.
            yield sheet.title, _records(sheet)


def _records(sheet: Any) -> Records:
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = list(map(_cell_text, row))
        while cells and not cells[-1].strip():
            cells.pop()
        if cells:
            yield number, cells


def _cell_text(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # The digits that a spreadsheet shows: 0.1 + 0.2 is 0.3.
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return "" if value is None else str(value)
