"""The text of a file: a PDF, an Office document, a web page or plain text."""

import codecs
import csv
import io
import logging
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import PurePath
from typing import TYPE_CHECKING

from graph_nerve.core.errors import GraphNerveError, UnreadableFile, needs_extra
from graph_nerve.core.text import decode_text, shorten
from graph_nerve.retrieval import office
from graph_nerve.spec.sheet import Records

if TYPE_CHECKING:
    from markitdown import DocumentConverter

Part = tuple[str, str]
"""A place in a document, such as `page 3`, and its text. The place is empty for a whole one."""

WEB_PAGES = (".html", ".htm", ".xhtml")
DOCUMENTS = (".pdf", *office.SUFFIXES)
_PDF = b"%PDF-"
_SAVE_AS = {
    **dict.fromkeys((".doc", ".odt", ".rtf", ".pages"), ".docx"),
    **dict.fromkeys((".xls", ".xlsb", ".ods", ".numbers"), ".xlsx"),
    **dict.fromkeys((".ppt", ".odp"), ".pptx"),
}


def is_document(name: str, start: bytes) -> bool:
    """Checks for a PDF or an Office document, by the file's name and its first bytes."""
    return start.startswith(_PDF) or _suffix(name) in DOCUMENTS


def extract_text(data: bytes, name: str = "") -> str:
    """Returns the text of a document, web page or text file, or raises `UnreadableFile`."""
    parts = convert(data, name)
    if parts is None:
        return decode(data, name)
    return "\n\n".join(f"[{place}]\n{text}" if place else text for place, text in parts)


def convert(data: bytes, name: str, check: Callable[[], None] = lambda: None) -> list[Part] | None:
    """Returns the parts of a document or web page, and None for any other file.

    `check` is called between pages and rows, and may raise to stop.
    """
    suffix = _suffix(name)
    with explain_damage():
        if data.startswith(_PDF) or suffix == ".pdf":
            parts = _pdf(data, check)
        elif suffix in office.SUFFIXES or (not suffix and data.startswith(office.ZIP)):
            parts = _office(io.BytesIO(data), check)
        elif suffix in WEB_PAGES:
            parts = _html(data)
        else:
            return None
    if not any(text.strip() for _, text in parts):
        raise UnreadableFile("it has no text: if it is a scan, run OCR on it")
    return parts


def notebook_text(data: bytes) -> str:
    """Returns a Jupyter notebook's cells, without their outputs, which are mostly pictures."""
    from markitdown.converters import IpynbConverter

    return _markdown(IpynbConverter(), io.BytesIO(data))


def decode(data: bytes, name: str) -> str:
    """Decodes UTF-8 text. For anything else, the error says what to save the file as."""
    check_start(data, name)
    try:
        return decode_text(data)
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UnreadableFile(f"line {line} is not UTF-8 text: save it as UTF-8") from None


def check_start(start: bytes, name: str) -> None:
    """Raises `UnreadableFile` if these first bytes are not those of UTF-8 text."""
    if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UnreadableFile("it is UTF-16 text: save it as UTF-8")
    if b"\0" not in start:
        return
    if (suffix := _suffix(name)) in _SAVE_AS:
        raise UnreadableFile(f"{suffix} files are not read: save it as {_SAVE_AS[suffix]}")
    raise UnreadableFile("it is binary: save it as UTF-8 text, PDF, .docx, .pptx or .xlsx")


@contextmanager
def explain_damage() -> Iterator[None]:
    """Turns what a parser raises into `UnreadableFile`, and hides its remarks on small flaws."""
    try:
        with (
            needs_extra("rag", "reading a document"),
            warnings.catch_warnings(action="ignore", category=UserWarning),
        ):
            yield
    except (UnreadableFile, GraphNerveError):
        raise
    except Exception as error:  # The parsers raise all kinds on a damaged file.
        cause = shorten(str(error), 200)
        raise UnreadableFile(f"it is damaged ({cause}): open it and save it again") from error


def _suffix(name: str) -> str:
    return PurePath(name).suffix.lower()


def _pdf(data: bytes, check: Callable[[], None]) -> list[Part]:
    from pypdf import PdfReader
    from pypdf.errors import DependencyError, FileNotDecryptedError

    # Without a handler, Python prints each flaw that pypdf recovers from, with no file name.
    if not (log := logging.getLogger("pypdf")).handlers:
        log.addHandler(logging.NullHandler())
    pages = []
    try:
        for number, page in enumerate(PdfReader(io.BytesIO(data)).pages, 1):
            check()
            pages.append((f"page {number}", page.extract_text()))
    except (FileNotDecryptedError, DependencyError):
        raise UnreadableFile("it is locked: save a copy with no password") from None
    return pages


def _office(file: io.BytesIO, check: Callable[[], None]) -> list[Part]:
    kind = office.inspect(file)
    if kind == "xl":
        return [(f"sheet {name}", _as_csv(rows, check)) for name, rows in office.sheets(file)]
    from markitdown import ArchiveLimits
    from markitdown.converters import DocxConverter, PptxConverter

    if kind == "word":
        most = office.MAX_UNPACKED  # `inspect` has applied our limits, and these are looser.
        limits = ArchiveLimits(most, 4 * most, max_compression_ratio=most)
        return [("", _markdown(DocxConverter(), file, archive_limits=limits))]
    slides = re.split(r"<!-- Slide number: \d+ -->", _markdown(PptxConverter(), file))[1:]
    return [(f"slide {number}", text.strip()) for number, text in enumerate(slides, 1)]


def _html(data: bytes) -> list[Part]:
    if len(data) > office.MAX_MARKUP:
        raise UnreadableFile(f"it is over {office.MAX_MARKUP // 10**6} MB of HTML: split it")
    from markitdown.converters import HtmlConverter

    return [("", _markdown(HtmlConverter(), io.BytesIO(data)))]


def _markdown(converter: "DocumentConverter", file: io.BytesIO, **options: object) -> str:
    from markitdown import StreamInfo

    # Escapes would turn max_size into max\_size, for the model and for a search.
    plain = {"escape_underscores": False, "escape_asterisks": False, "table_infer_header": True}
    result = converter.convert(file, StreamInfo(), **plain, **options)
    title = (result.title or "").strip()
    return result.markdown if title in result.markdown else f"# {title}\n\n{result.markdown}"


def _as_csv(rows: Records, check: Callable[[], None]) -> str:
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    for _, cells in rows:
        check()
        writer.writerow(cells)
    return text.getvalue().rstrip("\n")
