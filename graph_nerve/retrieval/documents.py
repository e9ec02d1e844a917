"""Reading a file and splitting it into passages."""

import hashlib
from collections.abc import Iterator
from pathlib import Path

from graph_nerve.core.errors import GraphNerveError, UnreadableFile, needs_extra
from graph_nerve.core.text import make_encodable, shorten
from graph_nerve.retrieval.convert import convert
from graph_nerve.retrieval.passage import Passage
from graph_nerve.retrieval.tables import TABLES, rows
from graph_nerve.spec.rag import Rag
from graph_nerve.system.stop import StopSignal

SUFFIXES = (".txt", ".md", ".markdown", ".rst", ".pdf", *TABLES)


def digest(path: Path) -> str:
    """Returns the SHA-256 of a file, or an empty string if it can't be read."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            if path.suffix.lower() in (".pdf", ".parquet"):
                return hashlib.file_digest(file, "sha256").hexdigest()
            # Git may change line ends at checkout, which must not make a shipped index stale.
            return hashlib.sha256(file.read().replace(b"\r\n", b"\n")).hexdigest()
    except OSError:
        return ""


class Reader:
    """Reads the files of one source in order, as row deduplication and `limit` span all of them."""

    def __init__(self, rag: Rag, stop: StopSignal) -> None:
        self._rag, self._stop = rag, stop
        self._rows: set[str] = set()

    def read(self, name: str, path: Path) -> list[Passage]:
        try:
            if not path.is_file():
                raise UnreadableFile("it is a broken link, or not a regular file")
            with needs_extra("rag", f"reading {name}"):
                return [
                    Passage(chunk, f"{name}{where}")
                    for where, text in self._parts(path)
                    for chunk in self._chunks(text)
                ]
        except (UnreadableFile, GraphNerveError):
            raise
        except UnicodeDecodeError:
            raise UnreadableFile("it is not UTF-8 text: save it as UTF-8") from None
        except OSError as error:
            raise UnreadableFile(error.strerror or shorten(str(error), 200)) from error
        except Exception as error:  # The parsers raise all kinds on a damaged file.
            raise UnreadableFile(f"it is damaged or locked ({shorten(str(error), 200)})") from error

    def _parts(self, path: Path) -> list[tuple[str, str]]:
        suffix = path.suffix.lower()
        if suffix in TABLES:
            return self._table(path)
        if suffix == ".pdf":
            pages = convert(path.read_bytes(), path.name, self._stop.check) or []
            return [(f", {place}", text) for place, text in pages]
        text = path.read_text(encoding="utf-8-sig")
        if "\0" in text:
            raise UnreadableFile("it holds NUL bytes: save it as UTF-8 text")
        return [("", text)]

    def _table(self, path: Path) -> list[tuple[str, str]]:
        room = self._rag.limit - len(self._rows) if self._rag.limit else None
        if room == 0:
            return []
        found: dict[str, int] = {}
        for number, text in rows(path, self._rag, self._stop):
            if text not in self._rows:
                found.setdefault(text, number)
            if len(found) == room:
                break
        self._rows.update(found)
        return [(f", row {number}", text) for text, number in found.items()]

    def _chunks(self, text: str) -> Iterator[str]:
        self._stop.check()
        text, size = make_encodable(text).strip(), self._rag.chunk_size
        if len(text) > size:
            from langchain_text_splitters import RecursiveCharacterTextSplitter

            yield from RecursiveCharacterTextSplitter(
                ["\n\n", "\n", ". ", " ", ""], "end", chunk_size=size, chunk_overlap=size // 10
            ).split_text(text)
        elif text:
            yield text
