"""The index on disk, and the vectors of an unfinished build, which the next one goes on from.

The index file is written whole and then renamed, so a reader's view never changes.
"""

import json
import sqlite3
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from graph_nerve.core.errors import SetupError
from graph_nerve.retrieval.passages import Passage
from graph_nerve.retrieval.words import TOKENIZER, differs_from_version_2, match_expression, spell

Vectors = NDArray[np.float32]

STEM = "graph-nerve-index"
VERSION = 3
FLOAT = "<f4"
_BLOCK = 512  # Vectors in each table row. A row for each vector loads several times slower.
_SCHEMA = f"""
    PRAGMA journal_mode = OFF;
    PRAGMA page_size = 8192;
    PRAGMA user_version = {VERSION};
    CREATE TABLE about (facts TEXT NOT NULL, passages INTEGER NOT NULL, width INTEGER NOT NULL);
    CREATE TABLE passages (number INTEGER PRIMARY KEY, file TEXT, text TEXT, source TEXT);
    CREATE TABLE vectors (first INTEGER PRIMARY KEY, block BLOB);
"""


class IndexFile:
    """An index on disk."""

    def __init__(self, file: Path) -> None:
        """Opens the index read-only. Raises `sqlite3.DatabaseError` if the file is damaged."""
        self._file = file
        self._in_use = threading.Lock()
        self._connection = sqlite3.connect(
            f"{file.absolute().as_uri()}?immutable=1&mode=ro", uri=True, check_same_thread=False
        )
        try:
            self._load()
        except BaseException:
            self.close()
            raise

    def _load(self) -> None:
        execute = self._connection.execute
        self.version: int = execute("PRAGMA user_version").fetchone()[0]
        if self.version > VERSION:
            raise SetupError(
                f"{self._file} is from a newer graph-nerve: upgrade, or delete it to rebuild it"
            )
        try:
            [(facts, count, width)] = execute("SELECT * FROM about")
            self.facts: dict[str, Any] = json.loads(facts)
            self.vectors: Vectors = np.zeros((count, width), np.float32)
            for first, block in execute("SELECT * FROM vectors"):
                numbers = np.frombuffer(block, FLOAT)
                self.vectors[first : first + _BLOCK] = numbers.reshape(-1, width)
        except ValueError as error:
            raise sqlite3.DatabaseError(error) from error
        if self._has_old_words():  # A temporary table hides the stored one.
            execute("PRAGMA temp_store = MEMORY")
            _add_words(self._connection, "temp", execute("SELECT number, text FROM passages"))

    def _has_old_words(self) -> bool:
        """Checks whether the stored words are spelt otherwise than `spell` would now."""
        if self.version != 2:
            return self.version == 1
        with closing(self._connection.execute("SELECT text FROM passages")) as rows:
            return any(differs_from_version_2(text) for (text,) in rows)

    def _rows(self, sql: str, *values: object) -> list[Any]:
        try:
            with self._in_use:
                return self._connection.execute(sql, values).fetchall()
        except sqlite3.DatabaseError as error:
            raise SetupError(
                f"can't read {self._file} ({error}): delete it to rebuild it"
            ) from error

    def passage(self, number: int) -> Passage:
        return Passage(*self._rows("SELECT text, source FROM passages WHERE number = ?", number)[0])

    def passages(self) -> list[tuple[str, Passage]]:
        """Returns each passage with its file's name, in the order of `vectors`."""
        rows = self._rows("SELECT file, text, source FROM passages ORDER BY number")
        return [(file, Passage(text, source)) for file, text, source in rows]

    def matches(self, query: str, most: int) -> dict[int, float]:
        """Returns BM25 scores by passage number."""
        sql = "SELECT rowid, -bm25(words) FROM words WHERE words MATCH ? ORDER BY 2 DESC LIMIT ?"
        return dict(self._rows(sql, match_expression(query), min(most, len(self.vectors))))

    def close(self) -> None:
        with self._in_use:
            self._connection.close()


def write(
    file: Path,
    facts: dict[str, Any],
    passages: Sequence[tuple[str, Passage]],
    vectors: Sequence[Vectors],
) -> None:
    """Writes the index file and swaps it in atomically. The caller must hold the folder's lock."""
    scratch = file.with_suffix(".partial")
    scratch.unlink(missing_ok=True)
    rows = ((number, name, *passage) for number, (name, passage) in enumerate(passages))
    firsts = range(0, len(vectors), _BLOCK)
    blocks = (
        (first, np.array(vectors[first : first + _BLOCK], FLOAT).tobytes()) for first in firsts
    )
    about = json.dumps(facts), len(vectors), len(vectors[0])
    try:
        with closing(sqlite3.connect(scratch)) as connection, connection:
            connection.executescript(_SCHEMA)
            connection.execute("INSERT INTO about VALUES (?, ?, ?)", about)
            connection.executemany("INSERT INTO passages VALUES (?, ?, ?, ?)", rows)
            connection.executemany("INSERT INTO vectors VALUES (?, ?)", blocks)
            _add_words(connection, "main", enumerate(passage.text for _, passage in passages))
        scratch.replace(file)
    finally:
        scratch.unlink(missing_ok=True)


def _add_words(
    connection: sqlite3.Connection, schema: str, texts: Iterable[tuple[int, str]]
) -> None:
    table = f"{schema}.words"
    connection.execute(
        f"""CREATE VIRTUAL TABLE {table} USING fts5(text, content='', tokenize="{TOKENIZER}")"""
    )
    rows = ((number, spell(text)) for number, text in texts)
    connection.executemany(f"INSERT INTO {table} (rowid, text) VALUES (?, ?)", rows)


class PendingVectors:
    """A file of the vectors that a build has made so far."""

    def __init__(self, file: Path, embedder: str) -> None:
        self._file = file
        self._embedder = embedder

    def _connect(self) -> closing[sqlite3.Connection]:
        connection = sqlite3.connect(self._file, isolation_level=None)
        connection.execute("CREATE TABLE IF NOT EXISTS batches (embedder, texts, vectors)")
        return closing(connection)

    def read(self) -> Iterator[tuple[str, Vectors]]:
        try:
            with self._connect() as connection:
                sql = "SELECT texts, vectors FROM batches WHERE embedder = ?"
                for listed, block in connection.execute(sql, [self._embedder]):
                    texts = json.loads(listed)
                    vectors = np.frombuffer(block, FLOAT).reshape(len(texts), -1)
                    yield from zip(texts, vectors, strict=True)
        except (sqlite3.DatabaseError, ValueError):
            self.discard()

    def add(self, texts: list[str], vectors: list[Vectors]) -> None:
        batch = self._embedder, json.dumps(texts), np.array(vectors, FLOAT).tobytes()
        with self._connect() as connection:
            connection.execute("INSERT INTO batches VALUES (?, ?, ?)", batch)

    def discard(self) -> None:
        self._file.unlink(missing_ok=True)
