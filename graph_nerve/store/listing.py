"""Listing runs a page at a time, by indexed columns, so that a large store is no slower."""

import heapq
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, NamedTuple, get_args

from graph_nerve.core.changes import Status
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import RunSummary
from graph_nerve.core.text import did_you_mean
from graph_nerve.store.database import DamagedRun, Database
from graph_nerve.store.stored_run import StoredRun

_ROWS_AT_ONCE = 60


class Listed(NamedTuple):
    """A run in a list."""

    run: RunSummary
    started_by: str | None
    cursor: str
    """Where the list goes on after it."""


@dataclass(frozen=True)
class Selection:
    """Some of a store's runs. A field that is None matches every run."""

    server: str | None = None
    owner: str | None = None
    tasklets: Collection[str] | None = None
    in_batches: bool = True
    """Whether the runs of a batch's rows are among them."""

    def includes(self, stored: StoredRun) -> bool:
        where, values = self._where()
        sql = f"SELECT 1 FROM runs WHERE id = ? AND {where}"
        return bool(stored.database.execute(sql, [stored.id, *values]))

    def find_unfinished(self, database: Database) -> list[str]:
        """Returns the ids of the runs that have not stopped, oldest first."""
        return self._find(database, "status = 'running'")

    def find_unnotified(self, database: Database) -> list[str]:
        """Returns the ids of the stopped runs that may have a hook due."""
        return self._find(database, "is_notified = 0 AND status <> 'running'")

    def _find(self, database: Database, condition: str) -> list[str]:
        where, values = self._where()
        sql = f"SELECT id FROM runs WHERE {condition} AND {where} ORDER BY created"
        return [run_id for (run_id,) in database.execute(sql, values)]

    def list_runs(
        self, database: Database, statuses: Collection[str] = (), cursor: str | None = None
    ) -> Iterator[Listed]:
        """Yields the runs, newest first. A run that can't be read is listed as failed."""
        _check_statuses(statuses)
        place = _read_cursor(cursor)
        if statuses:
            # A row says "running" until its summary is stored; till then, only the events know.
            # One query for each status, since with several a database may pass over its index.
            rows = [self._read_rows(database, status, place) for status in {"running", *statuses}]
        else:
            rows = [self._read_rows(database, None, place)]
        seen = set()  # A run that stops meanwhile can be found under two statuses.
        for created, run_id, started_by in heapq.merge(*rows, key=itemgetter(0, 1), reverse=True):
            if run_id in seen:
                continue
            seen.add(run_id)
            run = _read_summary(StoredRun(database, run_id), created)
            if run and (not statuses or run.status in statuses):
                yield Listed(run, started_by, f"{created!r}_{run_id}")

    def _read_rows(
        self, database: Database, status: str | None, place: tuple[float, str]
    ) -> Iterator[tuple[float, str, str | None]]:
        where, values = self._where(status)
        sql = f"SELECT created, id, started_by FROM runs WHERE {where} AND (created, id) < (?, ?)"
        sql += f" ORDER BY created DESC, id DESC LIMIT {_ROWS_AT_ONCE}"
        while rows := database.execute(sql, [*values, *place]):
            place = rows[-1][:2]
            yield from rows

    def _where(self, status: str | None = None) -> tuple[str, list[Any]]:
        """Returns the SQL condition for these runs, and the values of its placeholders."""
        terms, values = ["1 = 1"], []
        for column, value in {"server": self.server, "owner": self.owner, "status": status}.items():
            if value is not None:
                terms.append(f"{column} = ?")
                values.append(value)
        if self.tasklets is not None:
            placeholders = ", ".join("?" for _ in self.tasklets)
            terms.append(f"tasklet IN ({placeholders or 'NULL'})")
            values.extend(self.tasklets)
        if not self.in_batches:
            terms.append("NOT EXISTS (SELECT 1 FROM batch_runs WHERE run_id = runs.id)")
        return " AND ".join(terms), values


def _check_statuses(statuses: Collection[str]) -> None:
    known = get_args(Status)
    for status in statuses:
        if status not in known:
            raise UsageError(f"there is no status '{status}': {did_you_mean(status, known)}")


def _read_cursor(cursor: str | None) -> tuple[float, str]:
    created, _, run_id = (cursor or "inf").partition("_")
    try:
        return float(created), run_id
    except ValueError:
        raise UsageError("the cursor is not one that a list gave: start without it") from None


def _read_summary(stored: StoredRun, created: float) -> RunSummary | None:
    try:
        return stored.summary()
    except DamagedRun as error:
        return RunSummary(run_id=stored.id, started=created, status="failed", reason=str(error))
    except UsageError:
        return None  # It has just been removed.
