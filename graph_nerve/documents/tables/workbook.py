"""The sheets of an xlsx file, streamed from its XML.

openpyxl's streaming mode tells nothing of merged cells, hidden rows or unsaved formulas, keeps all
text in memory, and pads every row out to its last empty cell.
"""

import posixpath
import re
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from string import digits
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from xml.etree.ElementTree import Element, ParseError, XMLPullParser
from zipfile import BadZipFile, ZipFile

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.documents.tables.cells import (
    Unsaved,
    built_in_format,
    column_name,
    column_position,
    show_number,
    unescape,
)
from graph_nerve.documents.tables.sheet import Records

WORKBOOKS = (".xlsx", ".xlsm")
COMPOUND = b"\xd0\xcf\x11\xe0"  # The container of the old formats, and of encrypted new ones.
_MAX_UNPACKED, _MAX_ELEMENT, _MAX_GAPS, _BLOCK = 1_000_000_000, 30_000_000, 20_000_000, 1 << 16
_MERGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)""")
_VALUE = re.compile(rb"<v>[^<]|<t>[^<]")
_PRINT_CODE = re.compile(r'&(?:"[^"]*"|K[\dA-F+-]{6}|\d+|[A-Z])')
_NOTED = {
    "hidden row": "hidden rows are read too",
    "hidden column": "hidden columns are read too",
    "link": "cells give their text, and not their link",
    "unsaved": "formulas have no saved value, until a spreadsheet saves the file",
    "zero": "formulas give 0 and may never have been calculated",
}


@contextmanager
def open_workbook(file: IO[bytes]) -> Iterator[list["Worksheet"]]:
    """Gives the sheets. Damage that is met while they are read becomes `UnreadableFile`."""
    if file.read(len(COMPOUND)) == COMPOUND:
        raise UnreadableFile("it is locked, or in an old format: save it as .xlsx with no password")
    damage = BadZipFile, ParseError, zlib.error, EOFError, LookupError, ValueError, RuntimeError
    try:
        with ZipFile(file) as archive, SpooledTemporaryFile(1 << 20) as texts:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED:
                raise UnreadableFile("it unpacks to over 1 GB: save its sheets as CSV")
            yield _Book(archive, texts).sheets
    except damage as error:
        cause = str(error)[:200]
        raise UnreadableFile(f"it is damaged ({cause}): open it and save it as .xlsx") from error


class _Book:
    """What the sheets of a workbook share: its parts, texts and number formats."""

    def __init__(self, archive: ZipFile, texts: IO[bytes]) -> None:
        self.archive, self._texts, self._ends = archive, texts, array("Q", [0])
        self.formats: list[str] = []
        self.sheets: list[Worksheet] = []
        self.from_1904 = self.is_stale = False
        main = dict(self.links("").values())["officeDocument"]
        links = self.links(main)
        for one in self.elements(main, "workbookPr", "calcPr", "sheet"):
            self.from_1904 |= _is_on(one, "date1904")
            self.is_stale |= _is_on(one, "fullCalcOnLoad")
            for key, link in one.items() if one.tag == "sheet" else ():
                if key.endswith("}id") and link in links:
                    is_hidden = one.get("state", "visible") != "visible"
                    self.sheets.append(
                        Worksheet(self, one.attrib["name"], links[link][1], is_hidden)
                    )
        parts = dict(links.values())
        for one in self.elements(parts.get("sharedStrings"), "si"):
            self._ends.append(self._ends[-1] + texts.write(_rich_text(one).encode()))
        codes: dict[str, str] = {}
        for one in self.elements(parts.get("styles"), "numFmts", "cellXfs"):
            for item in one:
                number = item.get("numFmtId", "0")
                if one.tag == "numFmts":
                    codes[number] = item.get("formatCode", "General")
                else:
                    self.formats.append(codes.get(number) or built_in_format(int(number)))

    def text(self, number: int) -> str:
        self._texts.seek(start := self._ends[number])
        return self._texts.read(self._ends[number + 1] - start).decode()

    def links(self, part: str) -> dict[str, tuple[str, str]]:
        """Returns the kind and the name of each part that `part` refers to, by the link's id."""
        folder, name = posixpath.split(part)
        return {
            one.attrib["Id"]: (
                posixpath.basename(one.attrib["Type"]),
                posixpath.normpath(posixpath.join(folder, one.attrib["Target"])).lstrip("/"),
            )
            for one in self.elements(self.find(folder, "_rels", f"{name}.rels"), "Relationship")
        }

    def find(self, *path: str) -> str | None:
        wanted = posixpath.join(*path).lower()
        return next((name for name in self.archive.namelist() if name.lower() == wanted), None)

    def elements(self, part: str | None, *tags: str) -> Iterator[Element]:
        """Yields each whole element with one of `tags`, without namespaces, and keeps none."""
        if part is None or (part := self.find(part)) is None:
            return
        parser: Any = XMLPullParser(["start", "end"])
        parents: list[Element] = []
        inside = held = 0
        with self.archive.open(part) as file:
            while block := file.read(_BLOCK):
                if (held := held + len(block)) > _MAX_ELEMENT:
                    raise UnreadableFile(f"{part} holds an item of over 30 MB: save it as CSV")
                parser.feed(block)
                for event, element in parser.read_events():
                    if event == "start":
                        element.tag = element.tag.rpartition("}")[2]
                        inside += bool(inside) or element.tag in tags
                        parents.append(element)
                        continue
                    parents.pop()
                    if inside == 1:
                        yield element
                    inside -= bool(inside)
                    if not inside and parents:
                        parents[-1].remove(element)
                        held = 0
        parser.close()


class Worksheet:
    """One sheet of a workbook."""

    def __init__(self, book: _Book, name: str, part: str, is_hidden: bool) -> None:
        self._book, self.name, self.is_hidden = book, name, is_hidden
        self._part = part
        self._places: dict[str, list[str]] = defaultdict(list)
        self._margins: dict[str, None] = {}

    def records(self) -> Records:
        """Yields the rows that are not blank. A cell merged downwards is in each of its rows."""
        merges, number, gaps = self._merges(), 0, 0
        merged: dict[int, tuple[int, str]] = {}
        for one in self._book.elements(self._part, "row", "col", "headerFooter", "hyperlink"):
            if one.tag == "headerFooter":
                texts = (_PRINT_CODE.sub(" ", (it.text or "").replace("&&", "\0")) for it in one)
                self._margins |= {" ".join(text.replace("\0", "&").split()): None for text in texts}
            elif one.tag == "hyperlink":
                self._mark("link", one.get("ref", ""))
            elif one.tag == "col" and _is_on(one, "hidden"):
                ends = (column_name(int(one.attrib[end]) - 1) for end in ("min", "max"))
                self._mark("hidden column", " to ".join(dict.fromkeys(ends)))
            elif one.tag == "row":
                number = int(one.get("r") or number + 1)
                cells = self._cells(one, number)
                merged = {n: merge for n, merge in merged.items() if merge[0] >= number}
                merged |= {n: (last, cells[n]) for n, last in merges.get(number, ()) if n in cells}
                if not cells:
                    continue
                cells = {n: text for n, (_, text) in merged.items()} | cells
                if _is_on(one, "hidden"):
                    self._mark("hidden row", str(number))
                row = [""] * (max(cells) + 1)
                if (gaps := gaps + len(row) - len(cells)) > _MAX_GAPS:
                    far = column_name(len(row) - 1)
                    raise UnreadableFile(f"its rows reach column {far}: remove the empty columns")
                for position, text in cells.items():
                    row[position] = text
                yield number, row

    def notes(self) -> Iterator[str]:
        """Tells what the rows don't show. It is complete once they have all been read."""
        if self.is_hidden:
            yield "this sheet is hidden"
        for kind, places in self._places.items():
            yield f"{_NOTED[kind]}: {', '.join(places[:10])}" + " and more" * (len(places) > 10)
        yield from (f"page header or footer: {text}" for text in self._margins if text)
        for kind, part in self._book.links(self._part).values():
            if kind == "comments":
                for one in self._book.elements(part, "comment"):
                    yield f"comment on {one.get('ref')}: {''.join(map(_rich_text, one))}"
            elif kind == "drawing":
                for one in self._book.elements(part, "txBody"):
                    if text := " ".join("".join(line.itertext()) for line in one).strip():
                        yield f"text box: {text}"
                if any(True for _ in self._book.elements(part, "pic", "graphicFrame")):
                    yield "its pictures and charts are left out"

    def has_more_rows_than(self, most: int) -> bool:
        """Counts rows with a value without parsing them. In doubt, the answer is no."""
        count = 0
        for block in self._blocks():
            count += sum(bool(_VALUE.search(row)) for row in block.split(b"</row>")[1:])
            if count > most:
                return True
        return False

    def _blocks(self) -> Iterator[bytes]:
        """Yields the sheet's XML in pieces that don't end inside a tag."""
        rest = b""
        with self._book.archive.open(self._book.find(self._part) or self._part) as file:
            while block := file.read(16 * _BLOCK):
                whole, _, rest = (rest[-_BLOCK:] + block).rpartition(b">")
                yield whole

    def _merges(self) -> dict[int, list[tuple[int, int]]]:
        """Returns the column and last row of merges, by first row. They are listed after rows."""
        merges = defaultdict(list)
        for block in self._blocks():
            for letters, first, last in _MERGE.findall(block):
                if first != last:
                    merges[int(first)].append((column_position(letters.decode()), int(last)))
        return merges

    def _cells(self, row: Element, number: int) -> dict[int, str]:
        cells, position = {}, -1
        for cell in row:
            letters = cell.get("r", "").rstrip(digits)
            position = column_position(letters) if letters else position + 1
            if len(cell) and (text := self._text(cell, position, number)).strip():
                cells[position] = text
        return cells

    def _text(self, cell: Element, position: int, number: int) -> str:
        book, kind, stored = self._book, cell.get("t", "n"), cell.findtext("v")
        if (inline := cell.find("is")) is not None:
            return _rich_text(inline)
        if (formula := cell.findtext("f")) is not None:
            if stored is None or (not stored and kind != "str"):
                self._mark("unsaved", f"{column_name(position)}{number}")
                return Unsaved(f"[no saved value: ={formula}]" if formula else "[no saved value]")
            if stored == "0" and book.is_stale:
                self._mark("zero", f"{column_name(position)}{number}")
        if not stored:
            return ""
        if kind == "s":
            return book.text(int(stored))
        if kind == "b":
            return "TRUE" if stored in ("1", "true") else "FALSE"
        if kind != "n":
            return stored.removesuffix("T00:00:00") if kind == "d" else unescape(stored)
        style = int(cell.get("s") or 0)
        code = book.formats[style] if style < len(book.formats) else "General"
        try:
            return show_number(stored, code, book.from_1904)
        except ValueError:  # Some programs store text as if it were a number.
            return stored

    def _mark(self, kind: str, place: str) -> None:
        if len(self._places[kind]) <= 10:
            self._places[kind].append(place)


def _is_on(element: Element, name: str) -> bool:
    return element.get(name) in ("1", "true")


def _rich_text(element: Element) -> str:
    """Joins the runs of a text, without the phonetic guides that Japanese text carries."""
    runs = (
        one.text if one.tag == "t" else one.findtext("t") for one in element if one.tag != "rPh"
    )
    return unescape("".join(filter(None, runs)))
