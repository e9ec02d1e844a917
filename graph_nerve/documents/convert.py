"""The text of a file: a PDF, an Office document, an e-mail, a web page or plain text."""

from contextlib import closing
from pathlib import PurePath

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.core.text import make_encodable
from graph_nerve.documents import office
from graph_nerve.documents.encoding import WEB_PAGES as WEB_PAGES
from graph_nerve.documents.encoding import declared, decode_as
from graph_nerve.documents.parts import Part
from graph_nerve.documents.process import Converter
from graph_nerve.machine.stop import StopSignal

CONVERSION = 2
"""Raise it when a reader's text changes, so that indexes read their documents again."""
MAIL = ".eml"
DOCUMENTS = (".pdf", MAIL, *office.SUFFIXES)
PDF = b"%PDF-"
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
    is_archive = not suffix and start.startswith(office.ZIP)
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
    from graph_nerve.documents.formats import read_parts  # It imports this module.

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
