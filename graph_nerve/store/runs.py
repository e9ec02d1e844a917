"""Opening the store, and finding runs in it."""

import os
import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass

from graph_nerve.core.errors import SetupError, UsageError, needs_extra
from graph_nerve.core.home import data_folder
from graph_nerve.core.run import Run
from graph_nerve.store.database import Database
from graph_nerve.store.sqlite import Sqlite
from graph_nerve.store.stored_run import StoredRun


@dataclass(frozen=True)
class Store:
    database: Database

    def find(self, run: Run | str) -> StoredRun:
        prefix = run if isinstance(run, str) else run.run_id
        sql = "SELECT id FROM runs WHERE substr(id, 1, ?) = ? ORDER BY id LIMIT 6"
        ids = [run_id for (run_id,) in self.database.execute(sql, [len(prefix), prefix])]
        if not ids or not prefix:
            raise UsageError(f"there is no run '{prefix}': `graph-nerve runs` lists them")
        if len(ids) > 1 and prefix not in ids:
            raise UsageError(f"'{prefix}' starts several ids ({', '.join(ids)}): give more of it")
        return StoredRun(self.database, prefix if prefix in ids else ids[0])

    def latest(self, count: int) -> list[StoredRun]:
        rows = self.database.execute("SELECT id FROM runs ORDER BY created DESC LIMIT ?", [count])
        return [StoredRun(self.database, run_id) for (run_id,) in rows]

    @contextmanager
    def new(self, run_id: str) -> Iterator[StoredRun]:
        """Holds an unused id, for the caller to `create`."""
        check_id(run_id)
        run = StoredRun(self.database, run_id)
        with self.database.hold(run_id):
            if run.exists():
                raise UsageError(f"run {run_id} exists: resume it, rm it, or choose another id")
            run.remove()
            yield run


def check_id(run_id: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", run_id):
        raise UsageError(f"'{run_id}' won't do as a run id: use letters, digits, _ . and -")


@contextmanager
def open_store() -> Iterator[Store]:
    with closing(_database()) as database:
        yield Store(database)


def _database() -> Database:
    if url := os.environ.get("GRAPH_NERVE_DB"):
        with needs_extra("cluster", "GRAPH_NERVE_DB"):
            from graph_nerve.store.postgres import Postgres
        return Postgres(url)
    try:
        return Sqlite(data_folder() / "runs.db")
    except OSError as error:
        cure = "set GRAPH_NERVE_HOME to a folder that you can write"
        raise SetupError(f"can't use {error.filename} ({error.strerror}): {cure}") from error
