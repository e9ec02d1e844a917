"""A PDF, page by page: its text, tables, form fields and comments."""

import io
import unicodedata
from bisect import bisect
from contextlib import closing
from itertools import groupby, pairwise
from operator import itemgetter
from typing import Any

import pdfplumber
from pypdf import PdfReader
from pypdf.errors import DependencyError, FileNotDecryptedError

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.documents.parts import Part, attempt, blocks, left_out, note
from graph_nerve.documents.pdf_tables import with_tables

_TOP = itemgetter("top")
_NO_TEXT = "[this page has no text: if it is a scan, it needs OCR]"


def read_pdf(data: bytes) -> list[Part]:
    try:
        reader = PdfReader(io.BytesIO(data))
        pages = list(reader.pages)
    except (FileNotDecryptedError, DependencyError):
        raise UnreadableFile("it is locked: save a copy with no password") from None
    drawn: list[Any] = []

    def lay_out(n: int, plain: str) -> str:
        try:
            if not drawn:
                drawn.extend(pdfplumber.open(io.BytesIO(data)).pages)
            with closing(drawn[n]) as page:
                return _with_layout(page, plain)
        except MemoryError:
            raise
        except Exception:  # pypdf mends more flaws than pdfplumber does.
            return blocks([plain, left_out("layout", "any tables are read as lines")])

    parts, has_text = [], False
    for n, page in enumerate(pages):
        # pypdf reads prose better, and pdfplumber knows where each word and rule is.
        text = attempt("text", page.extract_text)
        if text.strip():
            text = lay_out(n, text)
        marks = attempt("comments and fields", _annotations, page)
        has_text = has_text or bool(text.strip() or marks)
        text = text.strip() or attempt("drawing", _without_text, page)
        pictures = attempt("pictures", _pictures, page)
        parts.append((f"page {n + 1}", blocks([text, pictures, marks])))
    if not has_text:
        return []
    if extras := attempt("attached files", _extras, reader):
        parts.append(("notes", extras))
    return parts


def _with_layout(page: Any, plain: str) -> str:
    """Returns `plain`, unless the page has a table, a power or struck-out text."""
    upright = page.filter(lambda one: one.get("upright", True))
    is_marked = _mark_powers(upright.chars) | _mark_struck(upright.chars, page.horizontal_edges)
    if not (text := with_tables(upright, always=is_marked)):
        return plain
    if any(unicodedata.bidirectional(one) in ("R", "AL") for one in text):
        return blocks([plain, left_out("layout", "right-to-left tables are read as lines")])
    turned = "".join(one["text"] for one in page.chars if not one["upright"])
    return blocks([text, note("turned text", turned)])


def _mark_powers(chars: list[Any]) -> bool:
    """Puts ^ between a digit and a raised one, which would read as one number."""
    raised = [
        after
        for one, after in pairwise(chars)
        if (one["text"] + after["text"]).isdecimal()
        and abs(after["x0"] - one["x1"]) < one["size"] / 4
        and one["size"] / 5 < one["bottom"] - after["bottom"] < one["size"]
    ]
    for one in raised:
        one["text"] = f"^{one['text']}"
    return bool(raised)


def _mark_struck(chars: list[Any], edges: list[Any]) -> bool:
    """Puts ~~ around the letters that a line runs through, such as an old price."""
    edges = sorted(edges, key=_TOP)

    def is_struck(one: Any) -> bool:
        middle = (one["x0"] + one["x1"]) / 2
        band = (bisect(edges, one["top"] + part * one["height"], key=_TOP) for part in (0.35, 0.7))
        return any(edge["x0"] <= middle <= edge["x1"] for edge in edges[slice(*band)])

    runs = (list(run) for struck, run in groupby(chars if edges else (), is_struck) if struck)
    words = [letters for run in runs if (letters := [one for one in run if one["text"].strip()])]
    for letters in words:
        letters[0]["text"] = f"~~{letters[0]['text']}"
        letters[-1]["text"] += "~~"
    return bool(words)


def _without_text(page: Any) -> str:
    """Returns a note, unless the page is blank. Letters may be pictures or filled outlines."""
    steps = getattr(page.get_contents(), "operations", [])
    return (
        _NO_TEXT if any(step in (b"Do", b"INLINE IMAGE", b"f", b"f*") for _, step in steps) else ""
    )


def _pictures(page: Any) -> str:
    return left_out("pictures", str(count)) if (count := len(page.images)) else ""


def _extras(reader: PdfReader) -> str:
    notes = [left_out("attached file", name) for name in reader.attachments]
    if "/XFA" in _inherited(reader.root_object, "/AcroForm", {}):
        notes.append(left_out("XFA form", "only its ordinary fields are read"))
    return blocks(notes)


def _annotations(page: Any) -> str:
    found = (attempt("annotation", _annotation, one) for one in page.annotations or [])
    return "\n".join(dict.fromkeys(filter(None, found)))


def _annotation(reference: Any) -> str:
    one = reference.get_object()
    if one.get("/Subtype") != "/Widget":
        is_seen = one.get("/Subtype") not in ("/Link", "/Popup")
        return note("comment", str(_inherited(one, "/Contents", ""))) if is_seen else ""
    name, entry = _inherited(one, "/TU", "") or _inherited(one, "/T", ""), _inherited(one, "/V", "")
    match _inherited(one, "/FT", ""):
        case "/Btn" if int(_inherited(one, "/Ff", 0)) & 1 << 16:  # A push button has no value.
            return ""
        case "/Btn":
            entry = "☐" if entry in ("", "/Off") else f"☒ {entry.removeprefix('/')}"
        case "/Sig":
            entry = entry and "signed"
        case "/Ch":
            options = [option.get_object() for option in _inherited(one, "/Opt", [])]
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
