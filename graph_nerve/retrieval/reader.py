"""Reading a file and splitting it into passages."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from graph_nerve.core.errors import UnreadableFile
from graph_nerve.core.text import make_encodable, shorten
from graph_nerve.documents.convert import (
    DOCUMENTS,
    MAIL,
    NO_TEXT,
    convert,
    is_converted,
    notebook_text,
    read_plain_text,
)
from graph_nerve.documents.parts import SCAN, Part, explain_damage
from graph_nerve.documents.process import Converter
from graph_nerve.documents.tables.workbook import WORKBOOKS
from graph_nerve.machine.stop import StopSignal
from graph_nerve.retrieval.passages import Passage, split_lines, split_prose
from graph_nerve.retrieval.tables import TABLES, rows
from graph_nerve.spec.integrations import Rag

PROSE = (".txt", ".md", ".markdown", ".rst")
NOTEBOOK = ".ipynb"
_BLOCK = 1 << 20
_NAMED_PAGES = 10


def digest(path: Path) -> str:
    """Returns the SHA-256 of a file, or an empty string if it can't be read."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            if path.suffix.lower() in {*DOCUMENTS, ".parquet"} - {MAIL}:
                return hashlib.file_digest(file, "sha256").hexdigest()
            # Git may change line ends at checkout, which must not make a shipped index stale.
            total = hashlib.sha256()
            while block := file.read(_BLOCK):
                if block.endswith(b"\r") and file.peek(1).startswith(b"\n"):
                    block += file.read(1)
                total.update(block.replace(b"\r\n", b"\n"))
            return total.hexdigest()
    except OSError:
        return ""


def _workbook_rows(path: Path, rag: Rag) -> list[Part]:
    """Returns the rows, and then the notes as parts with no place."""
    notes: list[str] = []
    try:
        return [*rows(path, rag, StopSignal(), notes), *(("", note) for note in notes)]
    except PermissionError as error:
        raise UnreadableFile(error.strerror) from error


class Reader:
    """Reads the files of one source in order, as row deduplication and `limit` span all of them."""

    def __init__(self, rag: Rag, stop: StopSignal) -> None:
        self._rag = rag
        self._stop = stop
        self._seen_rows: set[str] = set()
        self.notes: list[str] = []
        self._converter = Converter(stop)

    def close(self) -> None:
        self._converter.close()

    def read(self, name: str, path: Path) -> list[Passage]:
        with explain_damage():
            try:
                if not path.is_file():
                    raise UnreadableFile("it is a broken link, or not a regular file")
                if path.suffix.lower() in TABLES:
                    parts = self._table(name, path)
                else:
                    parts = self._without_scans(name, self._parts(path))
            except OSError as error:
                raise UnreadableFile(error.strerror or shorten(str(error), 200)) from error
            return [
                Passage(chunk, f"{name}, {place}" if place else name)
                for place, text in parts
                for chunk in self._chunks(text, keep_indent=place.startswith("line"))
            ]

    def _parts(self, path: Path) -> list[Part]:
        data = path.read_bytes()
        suffix = path.suffix.lower()
        if suffix == NOTEBOOK:
            return [("", notebook_text(data))]
        if is_converted(path.name, data):
            return convert(data, path.name, self._converter)
        text = read_plain_text(data, path.name).replace("\r", "\n")
        return [("", text)] if suffix in PROSE else list(split_lines(text, self._rag.chunk_size))

    def _without_scans(self, name: str, parts: list[Part]) -> list[Part]:
        """Notes the pages that are pictures, and keeps only what text they have."""
        places = [place for place, text in parts if place and text.startswith(SCAN)]
        if not places:
            return parts
        parts = [(place, text.removeprefix(SCAN).lstrip("\n")) for place, text in parts]
        if not any(text for _, text in parts):
            raise UnreadableFile(NO_TEXT)
        named = ", ".join(places[:_NAMED_PAGES])
        if len(places) > _NAMED_PAGES:
            named += f" and {len(places) - _NAMED_PAGES} more"
        self.notes.append(f"{name}: skipped the scans on {named}: run OCR on it")
        return parts

    def _table(self, name: str, path: Path) -> list[Part]:
        """Returns the rows that no earlier table had, as far as `limit` leaves room."""
        room = self._rag.limit - len(self._seen_rows) if self._rag.limit else None
        at_limit = f"rows are left out, as the index has reached its limit of {self._rag.limit}"
        if room == 0:
            self.notes.append(f"{name}: {at_limit}")
            return []
        found: dict[str, str] = {}
        notes: list[str] = []
        for place, text in self._table_rows(path, notes):
            if text in self._seen_rows or text in found:
                continue
            if len(found) == room:
                notes.append(at_limit)
                break
            found[text] = place
        self._seen_rows.update(found)
        self.notes += [f"{name}: {note}" for note in notes]
        return [(place, text) for text, place in found.items()]

    def _table_rows(self, path: Path, notes: list[str]) -> Iterable[Part]:
        if path.suffix.lower() not in WORKBOOKS:
            return rows(path, self._rag, self._stop, notes)
        parts = self._converter.run(_workbook_rows, path.absolute(), self._rag)
        notes += [text for place, text in parts if not place]
        return [(place, text) for place, text in parts if place]

    def _chunks(self, text: str, keep_indent: bool) -> list[str]:
        self._stop.check()
        text = make_encodable(text)
        size = self._rag.chunk_size
        return [text] if keep_indent and len(text) <= size else split_prose(text, size)
