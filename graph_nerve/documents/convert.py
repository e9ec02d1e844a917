"""The text of a file: a PDF, an Office document, an e-mail, a web page or plain text."""

import base64
import csv
import io
import json
import zipfile
from contextlib import closing
from functools import partial
from pathlib import PurePath
from typing import BinaryIO, NamedTuple

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.core.text import make_encodable
from graph_nerve.documents.archive import COMPOUND, Archive
from graph_nerve.documents.encoding import WEB_PAGES, declared, decode_as
from graph_nerve.documents.parts import Part, ScannedPage, blocks, left_out
from graph_nerve.documents.process import Converter
from graph_nerve.documents.tables.workbook import WORKBOOKS, open_workbook
from graph_nerve.machine.stop import StopSignal

CONVERSION = 3
"""Raise it when a reader's text changes, so that indexes read their documents again."""
MAIL = ".eml"
DOCUMENTS = (".pdf", MAIL, ".docx", ".pptx", *WORKBOOKS)
PDF = b"%PDF-"
_ZIP = b"PK\x03\x04"
MAX_MARKUP = 30_000_000  # A parsed tree takes some 30 times the memory of its XML or HTML.
MAX_UNPACKED = 500_000_000
MAX_SCANS = 50
_MAX_SCAN_BYTES = 20_000_000
NO_TEXT = "it has no text: if it is a scan, run OCR on it"
_SAVE_AS = {
    **dict.fromkeys((".doc", ".odt", ".rtf", ".pages"), ".docx"),
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), ".xlsx"),
    **dict.fromkeys((".ppt", ".odp"), ".pptx"),
    ".msg": MAIL,
}


class Document(NamedTuple):
    """What a model is given of a file."""

    text: str
    scans: list[tuple[str, bytes]]
    """Each page that is mainly a picture: its name, as in `page 2 of bill.pdf`, and a JPEG."""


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
        return read_plain_text(data, name)
    with closing(Converter(stop, seconds)) as converter:
        return _join(convert(data, name, converter))


def read_document(
    data: bytes, name: str, stop: StopSignal | None = None, seconds: float | None = None
) -> Document:
    """Returns what `extract_text` does, and every scanned page as a picture."""
    if not is_converted(name, data):
        return Document(read_plain_text(data, name), [])
    with closing(Converter(stop, seconds)) as converter:
        (_, text), *scans = converter.run(_read_and_draw, data, name)
    return Document(text, [(page, base64.b64decode(picture)) for page, picture in scans])


def extract_page(source: str, address: str, menus: bool, stop: StopSignal, seconds: float) -> str:
    """Returns the text of the page at an address, with whole links, or raises `UnreadableFile`."""
    if len(source) > MAX_MARKUP:
        raise UnreadableFile(f"it is over {MAX_MARKUP // 10**6} MB of HTML")
    with closing(Converter(stop, seconds)) as converter:
        return _join(converter.run(_read_page, source, address, menus))


def _read_page(source: str, address: str, menus: bool) -> list[Part]:
    from graph_nerve.documents.web import read_html

    return [("", read_html(source, address, menus=menus))]


def _read_and_draw(data: bytes, name: str) -> list[Part]:
    """Returns the whole text as one part, and then each scanned page in base64."""
    scans: list[ScannedPage] = []
    parts = [("", _join(read_parts(data, name, scans)))]
    if not scans:
        return parts
    from graph_nerve.documents.scans import draw_page

    cure = "split it, or run OCR on it"
    if len(scans) > MAX_SCANS:
        raise UnreadableFile(f"it has {len(scans)} scanned pages, over {MAX_SCANS}: {cure}")
    pictures = [draw_page(scan.pdf, scan.page_index) for scan in scans]
    if sum(map(len, pictures)) > _MAX_SCAN_BYTES:
        raise UnreadableFile(f"its scanned pages come to over 20 MB as pictures: {cure}")
    for scan, picture in zip(scans, pictures, strict=True):
        parts.append((make_encodable(scan.name), base64.b64encode(picture).decode()))
    return parts


def _join(parts: list[Part]) -> str:
    texts = (f"[{place}]\n{text}" if place else text for place, text in parts)
    return make_encodable("\n\n".join(texts))


def convert(data: bytes, name: str, converter: Converter) -> list[Part]:
    """Reads a document in the converter's process."""
    return converter.run(read_parts, data, name)


def read_plain_text(data: bytes, name: str) -> str:
    """Decodes text by what it declares, or as UTF-8. An error says what to save the file as."""
    check_start(data, name)
    return decode_as(data, declared(data, name))


def check_start(start: bytes, name: str) -> None:
    """Raises `UnreadableFile` if these first bytes are not those of text."""
    if b"\0" not in start or declared(start, name) in ("utf-16", "utf-32"):
        return
    suffix = suffix_of(name)
    if suffix in _SAVE_AS:
        raise UnreadableFile(f"{suffix} files are not read: save it as {_SAVE_AS[suffix]}")
    raise UnreadableFile("it is binary: save it as UTF-8 text, PDF, .docx, .pptx or .xlsx")


def suffix_of(name: str) -> str:
    return PurePath(name).suffix.lower()


def read_parts(data: bytes, name: str, scans: list[ScannedPage] | None = None) -> list[Part]:
    """Chooses the reader for a file, and runs it. This runs in the converter's process.

    The pages that are mainly a picture are added to `scans`.
    """
    if scans is None:
        scans = []
    # Each reader is imported when it is needed, as a process often reads only one file.
    suffix = suffix_of(name)
    if not data:
        raise UnreadableFile("it is empty")
    if not is_converted(name, data):
        return [("", read_plain_text(data, name))]
    if data.startswith(PDF) or suffix == ".pdf":
        from graph_nerve.documents.pdf import read_pdf

        parts = read_pdf(data, name, scans)
    elif suffix == MAIL:
        from graph_nerve.documents.mail import read_mail

        parts = read_mail(data, partial(read_parts, scans=scans))
    elif suffix in WEB_PAGES:
        from graph_nerve.documents.web import read_html

        if len(data) > MAX_MARKUP:
            raise UnreadableFile(f"it is over {MAX_MARKUP // 10**6} MB of HTML: split it")
        parts = [("", read_html(decode_as(data, declared(data, name))))]
    else:
        parts = _read_office(io.BytesIO(data))
    if not any(text.replace(left_out("picture"), "").strip() for _, text in parts):
        raise UnreadableFile(NO_TEXT)
    return parts


def notebook_text(data: bytes) -> str:
    """Returns a Jupyter notebook's cells, without their outputs, which are mostly pictures."""
    texts = []
    for cell in json.loads(data)["cells"]:
        source = "".join(cell["source"])
        texts.append(f"```python\n{source}\n```" if cell["cell_type"] == "code" else source)
    return blocks(texts)


def _read_office(file: io.BytesIO) -> list[Part]:
    from graph_nerve.documents.office_xml import Member
    from graph_nerve.documents.slides import read_slides
    from graph_nerve.documents.word import read_word

    kind = _office_kind(file)
    if kind == "xl":
        return _read_sheets(file)
    main = Member(Archive(zipfile.ZipFile(file))).linked("officeDocument")[0]
    return [("", read_word(main))] if kind == "word" else read_slides(main)


def _read_sheets(file: BinaryIO) -> list[Part]:
    """Writes each sheet as CSV: its rows that are not blank, and then its notes."""
    parts = []
    with open_workbook(file) as sheets:
        for sheet in sheets:
            text = io.StringIO()
            writer = csv.writer(text, lineterminator="\n")
            writer.writerows(cells for _, cells in sheet.records())
            writer.writerows([f"[{note}]"] for note in sheet.notes())
            parts.append((f"sheet {sheet.name}", text.getvalue().rstrip("\n")))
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
    markup = sum(
        member.file_size for member in members if member.filename.endswith((".xml", ".rels"))
    )
    if markup > MAX_MARKUP or sum(member.file_size for member in members) > MAX_UNPACKED:
        raise UnreadableFile(
            f"it unpacks to over {MAX_MARKUP // 10**6} MB of XML or {MAX_UNPACKED // 10**6} MB in "
            "all: split it"
        )
    return kind
