"""Choosing the reader for a file. This runs in the converter's process."""

import csv
import io
import json
import zipfile
from typing import BinaryIO

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.documents import office
from graph_nerve.documents.convert import MAIL, PDF, decode, is_converted, suffix_of
from graph_nerve.documents.encoding import WEB_PAGES, declared, decode_as
from graph_nerve.documents.parts import Part, blocks, left_out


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

        if len(data) > office.MAX_MARKUP:
            raise UnreadableFile(f"it is over {office.MAX_MARKUP // 10**6} MB of HTML: split it")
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
    from graph_nerve.documents.package import Member
    from graph_nerve.documents.slides import read_slides
    from graph_nerve.documents.word import read_word

    if (kind := office.inspect(file)) == "xl":
        return _sheets(file)
    main = Member(zipfile.ZipFile(file)).linked("officeDocument")[0]
    return [("", read_word(main))] if kind == "word" else read_slides(main)


def _sheets(file: BinaryIO) -> list[Part]:
    parts = []
    for name, rows in office.sheets(file):
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(cells for _, cells in rows)
        parts.append((f"sheet {name}", text.getvalue().rstrip("\n")))
    return parts
