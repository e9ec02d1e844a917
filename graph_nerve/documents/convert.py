"""The text of a file: a PDF, an Office document, an e-mail, a web page or plain text."""

import csv
import io
import json
import zipfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import PurePath
from typing import BinaryIO

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.core.text import make_encodable
from graph_nerve.documents.encoding import WEB_PAGES, declared, decode_as
from graph_nerve.documents.parts import Part, blocks, left_out
from graph_nerve.documents.process import Converter
from graph_nerve.documents.tables.sheet import Records
from graph_nerve.documents.tables.workbook import COMPOUND, WORKBOOKS, Worksheet, open_workbook
from graph_nerve.machine.stop import StopSignal

CONVERSION = 2
"""Raise it when a reader's text changes, so that indexes read their documents again."""
MAIL = ".eml"
DOCUMENTS = (".pdf", MAIL, ".docx", ".pptx", *WORKBOOKS)
PDF = b"%PDF-"
_ZIP = b"PK\x03\x04"
MAX_MARKUP = 30_000_000  # A parsed tree takes some 30 times the memory of its XML or HTML.
MAX_UNPACKED = 500_000_000
_SAVE_AS = {
    **dict.fromkeys((".doc", ".odt", ".rtf", ".pages"), ".docx"),
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), ".xlsx"),
    **dict.fromkeys((".ppt", ".odp"), ".pptx"),
    ".msg": MAIL,
}


def is_document(name: str, start: bytes) -> bool:
    """Checks for a PDF, an Office document or an e-mail, by the file's name and first bytes."""
    return start.startswith(PDF) or suffix_of(name) in DOCUMENTS


def is_converted(name: str, start: bytes) -> bool:
    """Checks for a document or a web page. An archive with no suffix may be an Office file."""
    suffix = suffix_of(name)
    is_archive = not suffix and start.startswith(_ZIP)
    return is_document(name, start) or suffix in WEB_PAGES or is_archive


def extract_text(
    data: bytes, name: str = "", stop: StopSignal | None = None, seconds: float | None = None
) -> str:
    """Returns the text of a document, web page or text file, or raises `UnreadableFile`."""
    if not is_converted(name, data):
        return decode(data, name)
    with closing(Converter(stop, seconds)) as converter:
        parts = convert(data, name, converter)
    texts = (f"[{place}]\n{text}" if place else text for place, text in parts)
    return make_encodable("\n\n".join(texts))


def convert(data: bytes, name: str, converter: Converter) -> list[Part]:
    return converter.run(read_parts, data, name)


def decode(data: bytes, name: str) -> str:
    """Decodes text by what it declares, or as UTF-8. An error says what to save the file as."""
    check_start(data, name)
    return decode_as(data, declared(data, name))


def check_start(start: bytes, name: str) -> None:
    """Raises `UnreadableFile` if these first bytes are not those of text."""
    if b"\0" not in start or declared(start, name) in ("utf-16", "utf-32"):
        return
    if (suffix := suffix_of(name)) in _SAVE_AS:
        raise UnreadableFile(f"{suffix} files are not read: save it as {_SAVE_AS[suffix]}")
    raise UnreadableFile("it is binary: save it as UTF-8 text, PDF, .docx, .pptx or .xlsx")


def suffix_of(name: str) -> str:
    return PurePath(name).suffix.lower()


def read_parts(data: bytes, name: str) -> list[Part]:
    # Each reader is imported when it is needed, as a process often reads only one file.
    suffix = suffix_of(name)
    if not data:
        raise UnreadableFile("it is empty")
    if not is_converted(name, data):
        return [("", decode(data, name))]
    if data.startswith(PDF) or suffix == ".pdf":
        from graph_nerve.documents.pdf import read_pdf

        parts = read_pdf(data)
    elif suffix == MAIL:
        from graph_nerve.documents.mail import read_mail

        parts = read_mail(data, read_parts)
    elif suffix in WEB_PAGES:
        from graph_nerve.documents.web import read_html

        if len(data) > MAX_MARKUP:
            raise UnreadableFile(f"it is over {MAX_MARKUP // 10**6} MB of HTML: split it")
        parts = [("", read_html(decode_as(data, declared(data, name))))]
    else:
        parts = _office(io.BytesIO(data))
    if not any(text.replace(left_out("picture"), "").strip() for _, text in parts):
        raise UnreadableFile("it has no text: if it is a scan, run OCR on it")
    return parts


def notebook_text(data: bytes) -> str:
    """Returns a Jupyter notebook's cells, without their outputs, which are mostly pictures."""
    cells = ((one["cell_type"], "".join(one["source"])) for one in json.loads(data)["cells"])
    return blocks(f"```python\n{text}\n```" if kind == "code" else text for kind, text in cells)


def _office(file: io.BytesIO) -> list[Part]:
    from graph_nerve.documents.office_xml import Member
    from graph_nerve.documents.slides import read_slides
    from graph_nerve.documents.word import read_word

    if (kind := _office_kind(file)) == "xl":
        return _sheets(file)
    main = Member(zipfile.ZipFile(file)).linked("officeDocument")[0]
    return [("", read_word(main))] if kind == "word" else read_slides(main)


def _sheets(file: BinaryIO) -> list[Part]:
    parts = []
    for name, rows in sheets(file):
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(cells for _, cells in rows)
        parts.append((f"sheet {name}", text.getvalue().rstrip("\n")))
    return parts


def _office_kind(file: BinaryIO) -> str:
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
