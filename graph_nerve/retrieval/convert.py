"""The text of a file."""

import io
import logging
from collections.abc import Callable

from graph_nerve.core.errors import UnreadableFile, needs_extra
from graph_nerve.core.text import decode_text, shorten


def extract_text(data: bytes) -> str:
    """Returns the text of a PDF or a text file. Raises `UnreadableFile` for anything else."""
    if data.startswith(b"%PDF-"):
        return "\n\n".join(f"[page {n}]\n{text}" for n, text in enumerate(pdf_pages(data), 1))
    try:
        return decode_text(data)
    except ValueError:
        cure = "save it as one of those"
        raise UnreadableFile(f"it is not UTF-8 text, a PDF or a picture: {cure}") from None


def pdf_pages(data: bytes, check: Callable[[], None] = lambda: None) -> list[str]:
    """Returns the text of each page. `check` is called between pages, and may raise to stop."""
    with needs_extra("rag", "reading a PDF"):
        from pypdf import PdfReader

    # Without a handler, Python prints each flaw that pypdf recovers from, with no file name.
    if not (log := logging.getLogger("pypdf")).handlers:
        log.addHandler(logging.NullHandler())
    pages = []
    try:
        for page in PdfReader(io.BytesIO(data)).pages:
            check()
            pages.append(page.extract_text())
    except Exception as error:  # The parser raises all kinds on a damaged file.
        raise UnreadableFile(f"it is damaged or locked ({shorten(str(error), 200)})") from error
    if not any(map(str.strip, pages)):
        raise UnreadableFile("it has no text: if it is a scan, run OCR on it")
    return pages
