"""The default database: one SQLite file, with a lock file for each run in progress."""

import hashlib
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout

from graph_nerve.core.text import first_line, shorten
from graph_nerve.machine.home import data_folder
from graph_nerve.store.database import HOLD_WAIT, RunIsHeld, StoreLost
from graph_nerve.store.migrations.schema import migrate

_FULL = "free some space on its disk, then resume the run"
_DAMAGED = "it is damaged: restore it from a backup, or move it aside to start a new store"
_CURES = {
    "SQLITE_FULL": _FULL,
    "SQLITE_IOERR": "check that its disk has space and works, then resume the run",
    "SQLITE_CORRUPT": _DAMAGED,
    "SQLITE_NOTADB": _DAMAGED,
    "SQLITE_ERROR": _DAMAGED,
    "SQLITE_BUSY": "another program keeps it locked: close that",
}
_INCREMENTAL = 2
"""The mode of `auto_vacuum` in which `shrink` can free pages without a rebuild."""


@contextmanager
def _explain_errors(file: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        kind = "_".join(getattr(error, "sqlite_errorname", "SQLITE_CORRUPT").split("_")[:2])
        cure = _CURES.get(kind, "free some disk space, or set GRAPH_NERVE_HOME to another folder")
        cause = shorten(first_line(error), 100)
        raise StoreLost(f"can't use the store {file} ({cause}): {cure}") from error


class Sqlite:
    """The database of one machine. A run is held by a lock on a file."""

    def __init__(self, file: Path) -> None:
        self._file = file
        self._in_use = threading.RLock()
        file.touch(mode=0o600)
        with self._lock("store"), _explain_errors(file):
            self._connection = sqlite3.connect(file, timeout=60, check_same_thread=False)
            # With lenient decoding, a damaged byte spoils one run, not every query that reads it.
            self._connection.text_factory = lambda data: data.decode(errors="replace")
            if not file.stat().st_size:
                self._connection.execute(f"PRAGMA auto_vacuum = {_INCREMENTAL}")
            self._connection.execute("PRAGMA journal_mode = WAL")
            self._connection.execute("PRAGMA synchronous = NORMAL")
            migrate(self, "sqlite")

    def execute(self, sql: str, values: Sequence[Any] = (), *, flush: bool = False) -> list[Any]:
        with self._in_use, _explain_errors(self._file):
            if self._connection.in_transaction:
                return self._connection.execute(sql, values).fetchall()
            with self.transaction() if flush else self._connection:
                return self._connection.execute(sql, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._in_use, _explain_errors(self._file):
            self._connection.execute("PRAGMA synchronous = FULL")
            try:
                with self._connection:
                    self._connection.execute("BEGIN IMMEDIATE")
                    yield
            finally:
                self._connection.execute("PRAGMA synchronous = NORMAL")

    @contextmanager
    def hold(self, run_id: str, *, evict: bool = False, wait: float = HOLD_WAIT) -> Iterator[None]:
        lock = self._lock(f"run {run_id}")
        try:
            held = lock.acquire(timeout=wait)
        except Timeout:
            raise RunIsHeld(run_id) from None
        with held:
            try:
                yield
            finally:  # A process waiting on the deleted file notices, and makes a new one.
                Path(lock.lock_file).unlink(missing_ok=True)

    def is_held(self, run_id: str) -> bool:
        try:
            with self.hold(run_id, wait=0):
                return False
        except RunIsHeld:
            return True

    def shrink(self) -> None:
        with self._in_use, _explain_errors(self._file):
            # A store of an earlier format needs one full VACUUM to turn incremental vacuuming on.
            if self.execute("PRAGMA auto_vacuum") == [(_INCREMENTAL,)]:
                self._connection.executescript("PRAGMA incremental_vacuum")
            else:
                self._connection.executescript(f"PRAGMA auto_vacuum = {_INCREMENTAL}; VACUUM")
            self._connection.execute("PRAGMA wal_checkpoint(PASSIVE)")

    def _lock(self, name: str) -> BaseFileLock:
        digest = hashlib.sha256(name.encode()).hexdigest()[:20]
        return FileLock(data_folder("locks") / digest, mode=0o600, thread_local=False)

    def close(self) -> None:
        with self._in_use:  # Closing it under another thread's query would crash the process.
            self._connection.close()
