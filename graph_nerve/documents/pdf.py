"""A PDF, page by page: its text, tables, form fields and comments."""

import io
import math
import unicodedata
from bisect import bisect
from collections import Counter
from contextlib import closing
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

import pdfplumber
from pypdf import PdfReader, PdfWriter
from pypdf.errors import DependencyError, FileNotDecryptedError

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.documents.parts import SCAN, Part, ScannedPage, attempt, blocks, left_out, note
from graph_nerve.documents.pdf_tables import with_tables
from graph_nerve.documents.scans import is_scan

_TOP = itemgetter("top")
_PUSH_BUTTON = 1 << 16


def read_pdf(data: bytes, name: str, scans: list[ScannedPage]) -> list[Part]:
    """Returns the pages, and adds those that are mainly a picture to `scans`."""
    try:
        reader = PdfReader(io.BytesIO(data))
        pages = list(reader.pages)
    except (FileNotDecryptedError, DependencyError):
        raise UnreadableFile("it is locked: save a copy with no password") from None
    drawn: list[Any] = []  # pdfplumber's pages, which are opened when the first is needed.

    def lay_out(index: int, plain: str) -> str:
        try:
            if not drawn:
                drawn.extend(pdfplumber.open(io.BytesIO(data)).pages)
            with closing(drawn[index]) as page:
                angle = _text_angle(page)
                if not angle:
                    return _with_layout(page, plain)
            with pdfplumber.open(_turned(pages[index], angle)) as upright:
                return _with_layout(upright.pages[0], plain)
        except MemoryError:
            raise
        except Exception:  # pypdf mends more flaws than pdfplumber does.
            return blocks([plain, left_out("layout", "any tables are read as lines")])

    parts = []
    for index, page in enumerate(pages):
        # pypdf reads prose better, and pdfplumber knows where each word and rule is.
        text = attempt("text", page.extract_text)
        if is_scan(data, index, text):
            scans.append(ScannedPage(f"page {index + 1} of {name or 'the PDF'}", data, index))
            texts = [SCAN, text.strip()]
        elif text.strip():
            texts = [lay_out(index, text).strip(), attempt("pictures", _pictures, page)]
        else:
            texts = []
        marks = attempt("comments and fields", _annotations, page)
        parts.append((f"page {index + 1}", blocks([*texts, marks])))
    if not any(text for _, text in parts):
        return []
    extras = attempt("attached files", _extras, reader)
    if extras:
        parts.append(("notes", extras))
    return parts


def _text_angle(page: Any) -> int:
    """Returns the direction of most of a page's letters, in degrees against the clock."""
    quarters = Counter(
        round(math.atan2(char["matrix"][1], char["matrix"][0]) / (math.pi / 2)) % 4
        for char in page.chars
    )
    return 90 * max(range(4), key=lambda quarter: quarters[quarter])


def _turned(page: Any, angle: int) -> io.BytesIO:
    """Returns a PDF of this one page, turned clockwise."""
    writer, file = PdfWriter(), io.BytesIO()
    writer.add_page(page, excluded_keys=["/Annots"]).rotate(angle)
    writer.write(file)
    return file


def _with_layout(page: Any, plain: str) -> str:
    """Returns `plain`, unless the page has a table, a power or struck-out text."""
    upright = page.filter(lambda char: char.get("upright", True))
    has_powers = _mark_powers(upright.chars)
    has_struck = _mark_struck(upright.chars, page.horizontal_edges)
    text = with_tables(upright, always=has_powers or has_struck)
    if not text:
        return plain
    if any(unicodedata.bidirectional(char) in ("R", "AL") for char in text):
        return blocks([plain, left_out("layout", "right-to-left tables are read as lines")])
    turned = "".join(char["text"] for char in page.chars if not char["upright"])
    return blocks([text, note("turned text", turned)])


def _mark_powers(chars: list[Any]) -> bool:
    """Puts ^ between a digit and a raised one, which would read as one number."""
    raised = [
        after
        for char, after in pairwise(chars)
        if (char["text"] + after["text"]).isdecimal()
        and abs(after["x0"] - char["x1"]) < char["size"] / 4
        and char["size"] / 5 < char["bottom"] - after["bottom"] < char["size"]
    ]
    for char in raised:
        char["text"] = f"^{char['text']}"
    return bool(raised)


def _mark_struck(chars: list[Any], edges: list[Any]) -> bool:
    """Puts ~~ around the letters that a line runs through, such as an old price."""
    if not edges:
        return False
    edges = sorted(edges, key=_TOP)

    def is_struck(char: Any) -> bool:
        middle = (char["x0"] + char["x1"]) / 2
        first = bisect(edges, char["top"] + 0.35 * char["height"], key=_TOP)
        end = bisect(edges, char["top"] + 0.7 * char["height"], key=_TOP)
        return any(edge["x0"] <= middle <= edge["x1"] for edge in edges[first:end])

    has_marked = False
    for struck, run in groupby(chars, is_struck):
        letters = [char for char in run if char["text"].strip()]
        if struck and letters:
            letters[0]["text"] = f"~~{letters[0]['text']}"
            letters[-1]["text"] += "~~"
            has_marked = True
    return has_marked


def _pictures(page: Any) -> str:
    count = len(page.images)
    return left_out("pictures", str(count)) if count else ""


def _extras(reader: PdfReader) -> str:
    notes = [left_out("attached file", name) for name in reader.attachments]
    if "/XFA" in _inherited(reader.root_object, "/AcroForm", {}):
        notes.append(left_out("XFA form", "only its ordinary fields are read"))
    return blocks(notes)


def _annotations(page: Any) -> str:
    found = (attempt("annotation", _annotation, reference) for reference in page.annotations or [])
    return "\n".join(dict.fromkeys(filter(None, found)))


def _annotation(reference: Any) -> str:
    annotation = reference.get_object()
    if annotation.get("/Subtype") != "/Widget":
        is_seen = annotation.get("/Subtype") not in ("/Link", "/Popup")
        return note("comment", str(_inherited(annotation, "/Contents", ""))) if is_seen else ""
    name = _inherited(annotation, "/TU", "") or _inherited(annotation, "/T", "")
    entry = _inherited(annotation, "/V", "")
    match _inherited(annotation, "/FT", ""):
        case "/Btn" if int(_inherited(annotation, "/Ff", 0)) & _PUSH_BUTTON:  # It has no value.
            return ""
        case "/Btn":
            entry = "☐" if entry in ("", "/Off") else f"☒ {entry.removeprefix('/')}"
        case "/Sig":
            entry = "signed" if entry else ""
        case "/Ch":
            options = [option.get_object() for option in _inherited(annotation, "/Opt", [])]
            shown = {pair[0]: pair[1] for pair in options if isinstance(pair, list)}
            chosen = entry if isinstance(entry, list) else [entry]
            entry = ", ".join(str(shown.get(key, key)) for key in chosen)
    return note(f"field {name}", str(entry))


def _inherited(node: Any, key: str, default: Any) -> Any:
    for _ in range(32):  # Parents may form a loop.
        if key in node:
            return node[key]
        if "/Parent" not in node:
            break
        node = node["/Parent"]
    return default
