"""What an Office file holds: its kind, its unpacked size, and the cells of a workbook."""

import zipfile
from collections.abc import Iterator
from typing import BinaryIO

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.documents.tables.sheet import Records
from graph_nerve.documents.tables.workbook import COMPOUND, WORKBOOKS, Worksheet, open_workbook

SUFFIXES = (".docx", ".pptx", *WORKBOOKS)
ZIP = b"PK\x03\x04"
MAX_MARKUP = 30_000_000  # A parsed tree takes some 30 times the memory of its XML or HTML.
MAX_UNPACKED = 500_000_000


def inspect(file: BinaryIO) -> str:
    """Returns `word`, `ppt` or `xl`. It reads only the list of members, so a bomb costs nothing."""
    if file.read(len(COMPOUND)) == COMPOUND:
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
    if kind == "xl":  # It is streamed, and has limits of its own.
        return kind
    markup = sum(one.file_size for one in members if one.filename.endswith((".xml", ".rels")))
    if markup > MAX_MARKUP or sum(member.file_size for member in members) > MAX_UNPACKED:
        raise UnreadableFile(
            f"it unpacks to over {MAX_MARKUP // 10**6} MB of XML or {MAX_UNPACKED // 10**6} MB in "
            "all: split it"
        )
    return kind


def sheets(file: BinaryIO) -> Iterator[tuple[str, Records]]:
    """Yields each sheet's name, and its rows that are not blank, followed by its notes."""
    with open_workbook(file) as found:
        for sheet in found:
            yield sheet.name, _with_notes(sheet)


def _with_notes(sheet: Worksheet) -> Records:
    yield from sheet.records()
    for note in sheet.notes():
        yield 0, [f"[{note}]"]
