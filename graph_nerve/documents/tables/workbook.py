"""The sheets of an xlsx file, streamed from its XML.

openpyxl's streaming mode tells nothing of merged cells, hidden rows or unsaved formulas, keeps all
text in memory, and pads every row out to its last empty cell.
"""

import html
import re
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from string import digits
from tempfile import SpooledTemporaryFile
from typing import IO
from xml.etree.ElementTree import Element, ParseError
from zipfile import BadZipFile, ZipFile

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.documents.archive import BLOCK, COMPOUND, Archive
from graph_nerve.documents.tables.cells import (
    Damaged,
    Unsaved,
    built_in_format,
    column_name,
    column_position,
    show_number,
    unescape,
)
from graph_nerve.documents.tables.sheet import TOTAL, NotData, Record, Records

WORKBOOKS = (".xlsx", ".xlsm")
_MAX_UNPACKED = 1_000_000_000
_MAX_REPEATED = 100_000_000  # The characters that cells may show beyond what the file holds.
_MAX_GAPS = 20_000_000  # Empty cells to the left of filled ones, in a whole sheet.
_MAX_LINKED = 10_000  # The most cells that one link covers.
_LINK_SIZE = 250  # The bytes that it takes to keep a link, beside its address.
_MAX_PLACES = 10  # The most places that one note names.
_MERGE = re.compile(rb"""mergeCell\s+ref=["']([A-Z]+)(\d+):[A-Z]+(\d+)""")
_LINK = re.compile(rb"<(?:\w+:)?hyperlink\s([^>]*)")
_ATTRIBUTE = re.compile(r"""(\w+)=["']([^"']*)""")
_RANGE = re.compile(r"([A-Z]{1,3})(\d{1,7})(?::([A-Z]{1,3})(\d{1,7}))?")
_LINK_FORMULA = re.compile(r'(?i)HYPERLINK\(\s*"([^"]+)"\s*[,;)]')
_SUM = re.compile(r"(?i)\+?(?:SUM\(|SUBTOTAL\(\d+,)([A-Z]+)\d+:\1\d+\)")
_TABLE_TOTAL = re.compile(r"(?i)SUBTOTAL\(1\d\d,[\w.]*\[[^][@]+]\)")
_VALUE = re.compile(rb"<v>[^<]|<t>[^<]")
_PRINT_CODE = re.compile(r'&(?:"[^"]*"|K[\dA-F+-]{6}|\d+|[A-Z])')
_NOTED = {
    "hidden row": "hidden rows are read too",
    "hidden column": "hidden columns are read too",
    "damaged": "cells are damaged",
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
            size = sum(member.file_size for member in archive.infolist())
            if size > _MAX_UNPACKED:
                raise UnreadableFile("it unpacks to over 1 GB: save its sheets as CSV")
            yield _Book(Archive(archive), texts, size).sheets
    except damage as error:
        cause = str(error)[:200]
        raise UnreadableFile(f"it is damaged ({cause}): open it and save it as .xlsx") from error


class _Book:
    """What the sheets of a workbook share: its parts, texts and number formats."""

    def __init__(self, archive: Archive, texts: IO[bytes], size: int) -> None:
        """`texts` is an empty file for the shared texts, which may not fit in memory."""
        self.archive = archive
        self._texts = texts
        self._characters_left = size + _MAX_REPEATED
        self._ends = array("Q", [0])
        self.formats: list[str] = []
        self.sheets: list[Worksheet] = []
        self.from_1904 = False
        self.is_stale = False
        main = self._parts_by_kind("")["officeDocument"]
        self._read_sheets(main)
        parts = self._parts_by_kind(main)
        self._read_texts(parts.get("sharedStrings"))
        self._read_formats(parts.get("styles"))

    def text(self, number: int) -> str:
        if number < 0:
            raise IndexError(number)
        start = self._ends[number]
        self.count_repeat(self._ends[number + 1] - start)
        self._texts.seek(start)
        return self._texts.read(self._ends[number + 1] - start).decode()

    def count_repeat(self, length: int) -> None:
        """Counts a text that is stored once and shown in many cells, to bound what is read."""
        self._characters_left -= length
        if self._characters_left < 0:
            raise UnreadableFile(
                f"its cells repeat over {_MAX_REPEATED // 10**6} MB of text: "
                "shorten the text that many cells share, or split it"
            )

    def _parts_by_kind(self, part: str) -> dict[str, str]:
        return {link.kind: link.part for link in self.archive.links(part).values()}

    def _read_sheets(self, main: str) -> None:
        links = self.archive.links(main)
        for element in self.archive.elements(main, "workbookPr", "calcPr", "sheet"):
            self.from_1904 |= _is_on(element, "date1904")
            self.is_stale |= _is_on(element, "fullCalcOnLoad")
            if element.tag != "sheet":
                continue
            is_hidden = element.get("state", "visible") != "visible"
            for key, link_id in element.items():
                if key.endswith("}id") and link_id in links:
                    name = element.attrib["name"]
                    self.sheets.append(Worksheet(self, name, links[link_id].part, is_hidden))

    def _read_texts(self, part: str | None) -> None:
        for element in self.archive.elements(part, "si"):
            size = self._texts.write(_rich_text(element).encode())
            self._ends.append(self._ends[-1] + size)

    def _read_formats(self, part: str | None) -> None:
        codes: dict[str, str] = {}
        for element in self.archive.elements(part, "numFmts", "cellXfs"):
            for item in element:
                number = item.get("numFmtId", "0")
                if element.tag == "numFmts":
                    codes[number] = item.get("formatCode", "General")
                else:
                    self.formats.append(codes.get(number) or built_in_format(int(number)))


class Worksheet:
    """One sheet of a workbook."""

    def __init__(self, book: _Book, name: str, part: str, is_hidden: bool) -> None:
        self._book = book
        self.name = name
        self.is_hidden = is_hidden
        self._part = part
        self._places: dict[str, list[str]] = defaultdict(list)
        self._margins: dict[str, None] = {}
        self.links: dict[int, dict[int, str]] = defaultdict(dict)
        """The addresses that cells link to, by row and column. `records` fills it in."""

    def records(self, *, with_addresses: bool = True) -> Records:
        """Yields the rows that are not blank. A cell merged downwards is in each of its rows.

        With `with_addresses`, a link reads as `text (address)`.
        """
        merges = self._merges()
        self._read_links()
        merged: dict[
            int, tuple[int, str]
        ] = {}  # By column, the last row and text of an open merge.
        number = gaps = 0
        tags = ("row", "col", "headerFooter")
        for element in self._book.archive.elements(self._part, *tags):
            if element.tag != "row":
                self._remember_for_notes(element)
                continue
            number = int(element.get("r") or number + 1)
            cells = self._cells(element, number)
            merged = {column: merge for column, merge in merged.items() if merge[0] >= number}
            for column, last_row in merges.get(number, ()):
                if column in cells:
                    merged[column] = (last_row, cells[column])
            if not cells:
                continue
            self._sort_links(cells, number, with_addresses)
            self._book.count_repeat(sum(len(text) for _, text in merged.values()))
            cells = {column: text for column, (_, text) in merged.items()} | cells
            row = [""] * (max(cells) + 1)
            gaps += len(row) - len(cells)
            if gaps > _MAX_GAPS:
                far = column_name(len(row) - 1)
                raise UnreadableFile(f"its rows reach column {far}: remove the empty columns")
            for column, text in cells.items():
                row[column] = text
            if _is_on(element, "hidden"):
                self._mark("hidden row", str(number))
                row = NotData(row, "hidden or filtered out")
            elif _sums_a_column(element, number):
                row = NotData(row, TOTAL)
            yield Record(number, row)

    def _sort_links(self, cells: dict[int, str], number: int, with_addresses: bool) -> None:
        """Keeps the links of a row that say more than their cells do."""
        for column, address in self.links.pop(number, {}).items():
            text = cells.get(column, "").strip()
            if not text or address.removeprefix("mailto:").rstrip("/") == text.rstrip("/"):
                continue
            if with_addresses:
                cells[column] = f"{text} ({address})"
            else:
                self.links[number][column] = address

    def _read_links(self) -> None:
        """Reads the links to the outside, which are listed after the rows."""
        links = self._book.archive.links(self._part)
        if not any(link.kind == "hyperlink" for link in links.values()):
            return
        for block in self._blocks():
            for written in _LINK.findall(block):
                attributes = dict(_ATTRIBUTE.findall(written.decode(errors="replace")))
                cells = _RANGE.fullmatch(attributes.get("ref", ""))
                if not cells or attributes.get("id") not in links:
                    continue
                address = links[attributes["id"]].target
                if attributes.get("location"):
                    address += f"#{html.unescape(attributes['location'])}"
                rows = range(int(cells[2]), int(cells[4] or cells[2]) + 1)
                columns = range(
                    column_position(cells[1]), column_position(cells[3] or cells[1]) + 1
                )
                if len(rows) * len(columns) > _MAX_LINKED:  # A whole row or column was selected.
                    rows, columns = rows[:_MAX_LINKED], columns[:1]
                self._book.count_repeat(len(rows) * len(columns) * (len(address) + _LINK_SIZE))
                for number in rows:
                    self.links[number].update(dict.fromkeys(columns, address))

    def _remember_for_notes(self, element: Element) -> None:
        if element.tag == "headerFooter":
            for margin in element:
                # `&` starts a print code, and `&&` is a plain ampersand.
                text = _PRINT_CODE.sub(" ", (margin.text or "").replace("&&", "\0"))
                self._margins[" ".join(text.replace("\0", "&").split())] = None
        elif element.tag == "col" and _is_on(element, "hidden"):
            ends = (column_name(int(element.attrib[end]) - 1) for end in ("min", "max"))
            self._mark("hidden column", " to ".join(dict.fromkeys(ends)))

    def notes(self, *, with_hidden_rows: bool = True) -> Iterator[str]:
        """Tells what the rows don't show. It is complete once they have all been read."""
        if self.is_hidden:
            yield "this sheet is hidden"
        for kind, places in self._places.items():
            if kind == "hidden row" and not with_hidden_rows:
                continue
            more = " and more" if len(places) > _MAX_PLACES else ""
            yield f"{_NOTED[kind]}: {', '.join(places[:_MAX_PLACES])}{more}"
        yield from (f"page header or footer: {text}" for text in self._margins if text)
        for kind, _, part in self._book.archive.links(self._part).values():
            if kind == "comments":
                for element in self._book.archive.elements(part, "comment"):
                    yield f"comment on {element.get('ref')}: {''.join(map(_rich_text, element))}"
            elif kind == "drawing":
                for element in self._book.archive.elements(part, "txBody"):
                    text = " ".join("".join(line.itertext()) for line in element).strip()
                    if text:
                        yield f"text box: {text}"
                if any(True for _ in self._book.archive.elements(part, "pic", "graphicFrame")):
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
        with self._book.archive.open(self._part) as file:
            while block := file.read(16 * BLOCK):
                whole, _, rest = (rest[-BLOCK:] + block).rpartition(b">")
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
        cells = {}
        position = -1
        for cell in row:
            letters = cell.get("r", "").rstrip(digits)
            position = column_position(letters) if letters else position + 1
            try:
                text = self._text(cell, position, number) if len(cell) else ""
            except (ValueError, IndexError):
                self._mark("damaged", f"{column_name(position)}{number}")
                text = Damaged("[damaged cell]")
            if text.strip():
                cells[position] = text
        return cells

    def _text(self, cell: Element, position: int, number: int) -> str:
        book = self._book
        kind = cell.get("t", "n")
        stored = cell.findtext("v")
        inline = cell.find("is")
        if inline is not None:
            return _rich_text(inline)
        formula = cell.findtext("f")
        if formula is not None:
            link = _LINK_FORMULA.match(formula)
            if link:
                self.links[number][position] = link[1]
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
        if len(self._places[kind]) <= _MAX_PLACES:
            self._places[kind].append(place)


def _sums_a_column(row: Element, number: int) -> bool:
    """Tells whether a cell's whole formula is the sum of other rows of its own column."""
    for cell in row:
        formula = cell.findtext("f")
        if not formula:
            continue
        found = _SUM.fullmatch(formula.replace("$", "").replace(" ", ""))
        is_own_column = found and cell.get("r") == f"{found[1].upper()}{number}"
        if is_own_column or _TABLE_TOTAL.fullmatch(formula):
            return True
    return False


def _is_on(element: Element, name: str) -> bool:
    return element.get(name) in ("1", "true")


def _rich_text(element: Element) -> str:
    """Joins the runs of a text, without the phonetic guides that Japanese text carries."""
    runs = (
        run.text if run.tag == "t" else run.findtext("t") for run in element if run.tag != "rPh"
    )
    return unescape("".join(filter(None, runs)))
