"""Opening the store, and finding runs in it."""

import os
import re
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import TypeVar

from graph_nerve.core.arguments import require_type
from graph_nerve.core.errors import SetupError, UsageError, needs_extra
from graph_nerve.core.run import RunSummary
from graph_nerve.machine.home import data_folder
from graph_nerve.store.database import Database, StoreLost
from graph_nerve.store.listing import Selection
from graph_nerve.store.sqlite import Sqlite
from graph_nerve.store.stored_run import StoredRun

T = TypeVar("T")


@dataclass(frozen=True)
class Store:
    """All the stored runs."""

    database: Database

    def find(self, run: RunSummary | str, *, exactly: bool = False) -> StoredRun:
        """Finds a run by id or unique prefix. With `exactly`, only generated ids take a prefix."""
        if not isinstance(run, RunSummary | str):
            raise UsageError(f"give a run or its id, not a {type(run).__name__}")
        prefix = run if isinstance(run, str) else run.run_id
        stored = StoredRun(self.database, prefix)
        if stored.exists():  # A whole id is found by the index, however many runs there are.
            return stored
        sql = "SELECT id FROM runs WHERE substr(id, 1, ?) = ? ORDER BY id LIMIT 6"
        ids = [run_id for (run_id,) in self.database.execute(sql, [len(prefix), prefix])]
        if not ids or not prefix:
            raise UsageError(f"there is no run '{prefix}': `graph-nerve runs` lists them")
        if exactly:
            was_an_id = self.database.execute("SELECT 1 FROM removed WHERE id = ?", [prefix])
            if was_an_id or not all(map(looks_generated, ids)):
                raise UsageError(f"there is no run '{prefix}': give the whole id, as in {ids[0]}")
        if len(ids) > 1:
            raise UsageError(f"'{prefix}' starts several ids ({', '.join(ids)}): give more of it")
        return StoredRun(self.database, ids[0])

    def list_runs(
        self, statuses: Collection[str] = (), tasklet: str | None = None
    ) -> Iterator[RunSummary]:
        """Yields the matching runs, newest first. A run that can't be read is listed as failed."""
        selection = Selection(tasklets=None if tasklet is None else [tasklet])
        return (listed.run for listed in selection.list_runs(self.database, statuses))

    def list_chats(self) -> list[StoredRun]:
        """Returns the runs that `chat` has held, the one with the latest event first."""
        latest = "(SELECT max(seq) FROM events WHERE run_id = runs.id)"
        sql = f"SELECT id FROM runs WHERE recipe LIKE ? ORDER BY {latest} DESC"
        rows = self.database.execute(sql, ['%"in_terminal":true%'])
        return [StoredRun(self.database, run_id) for (run_id,) in rows]

    def remove(self, run_id: str) -> None:
        with self.database.hold(run_id):
            if re.fullmatch("[0-9a-f]{1,7}", run_id):  # It could pass for a generated id's prefix.
                sql = "INSERT INTO removed VALUES (?) ON CONFLICT DO NOTHING"
                self.database.execute(sql, [run_id])
            StoredRun(self.database, run_id).remove()

    @contextmanager
    def reserve(self, run_id: str) -> Iterator[StoredRun]:
        """Locks an unused id, and yields its run for the caller to `create`."""
        require_type("run_id", run_id, str, 'text, as in run_id="first"')
        check_id(run_id)
        run = StoredRun(self.database, run_id)
        with self.database.hold(run_id):
            if run.exists():
                raise UsageError(f"run {run_id} exists: resume it, rm it, or choose another id")
            # A crash while a run of this id was being made or removed may have left files.
            has_files = self.database.execute("SELECT 1 FROM files WHERE run_id = ?", [run_id])
            if has_files or (data_folder() / "files" / run_id).exists():
                run.remove()
            yield run


def looks_generated(run_id: str) -> bool:
    """Checks for eight hex digits, not all decimal: those are more likely a date."""
    return bool(re.fullmatch("[0-9a-f]{8}", run_id)) and not run_id.isdigit()


def check_id(run_id: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", run_id):
        raise UsageError(f"'{run_id}' won't do as a run id: use letters, digits, _ . and -")


@contextmanager
def open_store(shared: Store | None = None) -> Iterator[Store]:
    """Opens the store. With `shared`, it yields that one, and leaves it open."""
    if shared:
        yield shared
        return
    with closing(_database()) as database:
        yield Store(database)


@contextmanager
def share_store() -> Iterator[Store | None]:
    """Opens the store for many runs. Yields None on PostgreSQL, where each has a connection."""
    with open_store() as store:
        yield store if isinstance(store.database, Sqlite) else None


class SharedReader:
    """One connection for many readers, who take turns. It lasts as long as the process.

    Never hold a run through it: on PostgreSQL all its readers would have that lock.
    """

    def __init__(self, shared: Store | None) -> None:
        """With `shared`, it reads through that store, and opens none."""
        self._shared = shared
        self._store: Store | None = None
        self._turn = threading.Lock()

    def read(self, query: Callable[[Store], T]) -> T:
        if self._shared:
            return query(self._shared)
        with self._turn:
            if self._store is None:
                self._store = Store(_database())
            try:
                return query(self._store)
            except StoreLost:
                self._store.database.close()
                self._store = None  # The next reader connects again.
                raise


def _database() -> Database:
    url = os.environ.get("GRAPH_NERVE_DB")
    if url:
        with needs_extra("cluster", "GRAPH_NERVE_DB"):
            from graph_nerve.store.postgres import Postgres
        return Postgres(url)
    try:
        return Sqlite(data_folder() / "runs.db")
    except OSError as error:
        cure = "free some space, or set GRAPH_NERVE_HOME to a folder that you can write"
        raise SetupError(f"can't use {error.filename} ({error.strerror}): {cure}") from error
