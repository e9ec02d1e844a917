"""Scans: finding the PDF pages that are mainly a picture, and drawing them for a model.

PDFium is not safe in threads, so this runs only in the converter's process.
"""

import io
from contextlib import closing
from typing import Any

import pypdfium2
from pypdfium2 import raw

_LONG_SIDE = 1568  # In pixels: 134 dpi for A4. Several vendors scale a larger picture down.
_STAMP_LETTERS = 600
_CAPTION_LETTERS = 100
_OCR_LETTERS = 20
_MANY_SHAPES = 300


def is_scan(data: bytes, index: int, text: str) -> bool:
    """Checks whether a page's text is at most a stamp or a caption on what the page shows."""
    letters = len("".join(text.split()))
    if letters > _STAMP_LETTERS:
        return False
    try:
        with closing(pypdfium2.PdfDocument(data)) as document:
            return _is_mainly_picture(document[index], letters)
    except pypdfium2.PdfiumError:  # pypdf mends some flaws that PDFium doesn't.
        return not letters


def draw_page(data: bytes, index: int) -> bytes:
    """Returns a page as a JPEG."""
    with closing(pypdfium2.PdfDocument(data)) as document:
        document.init_forms()
        file = io.BytesIO()
        _render(document[index], _LONG_SIDE).convert("RGB").save(file, "JPEG", quality=80)
    return file.getvalue()


def _is_mainly_picture(page: Any, letters: int) -> bool:
    if not letters:
        darkest, lightest = _render(page, 400).convert("L").getextrema()
        return bool(darkest != lightest)
    area, shapes = _measure(page)
    share = area / (page.get_width() * page.get_height())
    # Many shapes may be letters that were turned into outlines.
    has_caption = letters <= _CAPTION_LETTERS and (share >= 0.2 or shapes >= _MANY_SHAPES)
    return (share >= 0.5 or has_caption) and not _has_had_ocr(page)


def _measure(page: Any, form: Any = None) -> tuple[float, int]:
    """Returns the area of the pictures in a page or in a form on it, and the number of shapes."""
    area, shapes = 0.0, 0
    for drawn in page.get_objects(max_depth=1, form=form):
        if drawn.type == raw.FPDF_PAGEOBJ_PATH:
            shapes += 1
        elif drawn.type == raw.FPDF_PAGEOBJ_IMAGE:
            area += _scale(drawn)  # A picture is a unit square before it is scaled.
        elif drawn.type == raw.FPDF_PAGEOBJ_FORM:
            inner_area, inner_shapes = _measure(page, drawn)
            area += inner_area * _scale(drawn)
            shapes += inner_shapes
    return area, shapes


def _scale(drawn: Any) -> float:
    matrix = drawn.get_matrix()
    return float(abs(matrix.a * matrix.d - matrix.b * matrix.c))


def _has_had_ocr(page: Any) -> bool:
    """OCR lays what it has read over the picture, as invisible text."""
    text = page.get_textpage()
    owners = (raw.FPDFText_GetTextObject(text, index) for index in range(text.count_chars()))
    modes = [raw.FPDFTextObj_GetTextRenderMode(owner) for owner in owners if owner]
    return modes.count(raw.FPDF_TEXTRENDERMODE_INVISIBLE) >= _OCR_LETTERS


def _render(page: Any, long_side: int) -> Any:
    # The size is rounded up, so half a pixel less gives exactly `long_side`.
    return page.render(scale=(long_side - 0.5) / max(page.get_size())).to_pil()
