"""The default database: one SQLite file, with a lock file for each run in progress."""

import hashlib
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, Timeout
from langgraph.checkpoint.sqlite import SqliteSaver

from graph_nerve.core.errors import SetupError
from graph_nerve.core.home import data_folder
from graph_nerve.store.database import HOLD_WAIT, RunIsHeld, migrate, strict_serializer


class _Saver(SqliteSaver):
    lock: Any

    def get_next_version(self, current: Any, channel: None) -> Any:
        """Plain numbers: the default's 50-digit versions were most of every checkpoint."""
        return (current or 0) + 1


class Sqlite:
    def __init__(self, file: Path) -> None:
        self._file, self._in_use = file, threading.RLock()
        file.touch(mode=0o600)
        with self._lock("store"), self._explained():
            # One for the saver too: each write would empty a second connection's page cache.
            self._connection = sqlite3.connect(file, timeout=60, check_same_thread=False)
            self._connection.execute("PRAGMA journal_mode = WAL")
            self._connection.execute("PRAGMA synchronous = NORMAL")
            self._saver = _Saver(self._connection, serde=strict_serializer())
            self._saver.lock = self._in_use
            migrate(self, serial="INTEGER PRIMARY KEY", bytes="BLOB")
            self._saver.setup()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            cure = "free some disk space, or set GRAPH_NERVE_HOME to another folder"
            raise SetupError(f"can't use the store {self._file} ({error}): {cure}") from error

    def execute(self, sql: str, values: Sequence[Any] = (), *, flush: bool = False) -> list[Any]:
        with self._in_use, self._explained():
            if self._connection.in_transaction:
                return self._connection.execute(sql, values).fetchall()
            with self.transaction() if flush else self._connection:
                return self._connection.execute(sql, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._in_use, self._explained():
            self._connection.execute("PRAGMA synchronous = FULL")
            try:
                with self._connection:
                    self._connection.execute("BEGIN IMMEDIATE")
                    yield
            finally:
                self._connection.execute("PRAGMA synchronous = NORMAL")

    def checkpointer(self) -> SqliteSaver:
        return self._saver

    @contextmanager
    def hold(self, run_id: str, *, evict: bool = False) -> Iterator[None]:
        try:
            held = self._lock(f"run {run_id}").acquire(timeout=HOLD_WAIT)
        except Timeout:
            raise RunIsHeld(run_id) from None
        with held:
            yield

    def is_held(self, run_id: str) -> bool:
        try:
            with self._lock(f"run {run_id}").acquire(timeout=0):
                return False
        except Timeout:
            return True

    def _lock(self, name: str) -> BaseFileLock:
        digest = hashlib.sha256(name.encode()).hexdigest()[:20]
        return FileLock(data_folder("locks") / digest, mode=0o600, thread_local=False)

    def close(self) -> None:
        self._connection.close()
