"""A batch's rows in the store, and the runs that each has had."""

import json
import shutil
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import FINAL, RunSummary
from graph_nerve.core.usage import Usage
from graph_nerve.machine.home import data_folder
from graph_nerve.store.database import DamagedRun, Database
from graph_nerve.store.migrations.old_summaries import read_summary
from graph_nerve.store.stored_run import StoredRun

ID_PREFIX = "batch-"
_PAGE = 100


class RowRecord(NamedTuple):
    """A row as it is stored."""

    slot: int
    """Names the row for as long as the batch lasts, wherever it moves in the file."""
    number: int
    """Its position in the input, from 1."""
    cells_digest: str
    inputs_digest: str
    run_id: str | None
    """Its present run, which may not have begun. A bad or skipped row has none."""
    body: str


class RowState(NamedTuple):
    """A stored row, with what has come of it."""

    record: RowRecord
    round: int | None
    run: RunSummary | None
    earlier: RunSummary | None
    """The latest of its other runs that is complete."""


class Attempt(NamedTuple):
    """A run that a row was given."""

    run_id: str
    slot: int
    digest: str
    """Of all that decides what the model is sent and what the actions do."""
    round: int


class Upload(NamedTuple):
    """The server and the caller that a batch came from."""

    server: str
    owner: str
    notes: list[str]


@dataclass(frozen=True)
class StoredBatch:
    """A batch in the store. Whoever writes it holds its id, as for a run."""

    database: Database
    id: str

    def exists(self) -> bool:
        return bool(self.database.execute("SELECT 1 FROM batches WHERE id = ?", [self.id]))

    def _column(self, name: str) -> Any:
        rows = self.database.execute(f"SELECT {name} FROM batches WHERE id = ?", [self.id])
        if not rows:
            raise UsageError(f"{self.id} was removed")
        return rows[0][0]

    def created(self) -> float:
        return float(self._column("created"))

    def recipe(self) -> Any:
        return json.loads(self._column("recipe"))

    def save_recipe(self, tasklet: str, recipe: object) -> None:
        sql = "INSERT INTO batches (id, created, tasklet, recipe) VALUES (?, ?, ?, ?)"
        sql += " ON CONFLICT (id) DO UPDATE"
        sql += " SET tasklet = excluded.tasklet, recipe = excluded.recipe"
        self.database.execute(sql, [self.id, time.time(), tasklet, json.dumps(recipe)], flush=True)

    def set_cancelled(self, is_cancelled: bool) -> None:
        sql = "UPDATE batches SET cancel = ? WHERE id = ?"
        self.database.execute(sql, [int(is_cancelled), self.id])

    def is_cancelled(self) -> bool:
        return bool(self._column("cancel"))

    def mark_uploaded(self, server: str, owner: str, notes: Sequence[str]) -> None:
        """Makes it a server's. `notes` are the warnings that reading its input gave."""
        sql = "UPDATE batches SET server = ?, owner = ?, notes = ?, is_due = 1 WHERE id = ?"
        self.database.execute(sql, [server, owner, "\n".join(notes), self.id], flush=True)

    def upload(self) -> Upload | None:
        """Returns where it came from, unless that was a terminal."""
        server = self._column("server")
        if server is None:
            return None
        return Upload(server, self._column("owner"), self._column("notes").splitlines())

    def set_due(self, is_due: bool) -> None:
        """Notes whether its server has rows to begin, which it also does after a restart."""
        sql = "UPDATE batches SET is_due = ? WHERE id = ?"
        self.database.execute(sql, [int(is_due), self.id], flush=True)

    def version(self) -> tuple[object, ...]:
        """Returns a value that changes whenever the batch or one of its runs does."""
        sql = "SELECT count(*), sum((SELECT max(seq) FROM events e WHERE e.run_id = b.run_id))"
        [runs] = self.database.execute(f"{sql} FROM batch_runs b WHERE batch = ?", [self.id])
        sql = "SELECT count(*), count(run_id), count(number) FROM batch_rows"
        [rows] = self.database.execute(f"{sql} WHERE batch = ?", [self.id])
        is_held = self.database.is_held(self.id)
        return *runs, *rows, self._column("recipe"), self.is_cancelled(), is_held

    def replace_rows(self, records: Iterable[RowRecord]) -> None:
        """Makes these the rows. One that has left the input stays, unnumbered, if it has a run."""
        execute = self.database.execute
        has_run = "SELECT 1 FROM batch_runs a WHERE a.batch = ? AND a.slot = batch_rows.slot"
        execute(f"DELETE FROM batch_rows WHERE batch = ? AND NOT EXISTS ({has_run})", [self.id] * 2)
        execute("UPDATE batch_rows SET number = NULL, run_id = NULL WHERE batch = ?", [self.id])
        self.save_rows(records)

    def save_rows(self, records: Iterable[RowRecord]) -> None:
        updates = ", ".join(f"{name} = excluded.{name}" for name in RowRecord._fields[1:])
        self._insert("batch_rows", records, f"(batch, slot) DO UPDATE SET {updates}")

    def add_attempts(self, attempts: Iterable[Attempt]) -> None:
        self._insert("batch_runs", attempts, "DO NOTHING")

    def adopt(self, attempt: Attempt, record: RowRecord) -> bool:
        """Gives a row a run that exists. Returns False if another batch has just taken that."""
        with self.database.transaction():
            self.add_attempts([attempt])
            is_ours = batch_of(self.database, attempt.run_id) == self
            if is_ours:
                self.save_rows([record])
        return is_ours

    def _insert(self, table: str, records: Iterable[Sequence[Any]], on_conflict: str) -> None:
        records = iter(records)
        while page := list(islice(records, _PAGE)):
            places = ", ".join([f"(?{', ?' * len(page[0])})"] * len(page))
            values = [value for record in page for value in (self.id, *record)]
            sql = f"INSERT INTO {table} VALUES {places} ON CONFLICT {on_conflict}"
            self.database.execute(sql, values)

    def known_rows(self) -> Iterator[tuple[int, int | None, str, str]]:
        """Yields the slot, number and digests of each row, also of those that left the input."""
        sql = "SELECT slot, number, cells_digest, inputs_digest FROM batch_rows"
        return self._read_pages(f"{sql} WHERE batch = ? AND slot > ? ORDER BY slot", 0)

    def attempts(self) -> Iterator[Attempt]:
        sql = "SELECT run_id, slot, digest, round FROM batch_runs"
        sql += " WHERE batch = ? AND run_id > ? ORDER BY run_id"
        return map(Attempt._make, self._read_pages(sql, ""))

    def rows(self, after: int = 0, page_size: int = _PAGE) -> Iterator[RowState]:
        """Yields the input's rows in order. They may be saved meanwhile."""
        earlier = (
            "SELECT e.summary FROM batch_runs b JOIN runs e ON e.id = b.run_id"
            " WHERE b.batch = w.batch AND b.slot = w.slot AND e.status = 'complete'"
            " AND b.run_id <> coalesce(w.run_id, '') ORDER BY b.round DESC, e.created DESC LIMIT 1"
        )
        sql = (
            "SELECT w.number, w.slot, w.cells_digest, w.inputs_digest, w.run_id, w.body,"
            f" a.round, r.id, r.summary, ({earlier}) FROM batch_rows w"
            " LEFT JOIN batch_runs a ON a.run_id = w.run_id LEFT JOIN runs r ON r.id = w.run_id"
            " WHERE w.batch = ? AND w.number > ? ORDER BY w.number"
        )
        found = self._read_pages(sql, after, page_size)
        for number, slot, *rest, round_, run_id, summary, before in found:
            run = self._read_run(run_id, summary) if run_id else None
            earlier_run = read_summary(json.loads(before)) if before else None
            yield RowState(RowRecord(slot, number, *rest), round_, run, earlier_run)

    def _read_run(self, run_id: str, summary: str | None) -> RunSummary:
        try:
            if summary:
                return read_summary(json.loads(summary))
            return StoredRun(self.database, run_id).summary()
        except (DamagedRun, ValueError):
            reason = str(DamagedRun(f"run {run_id}"))
            return RunSummary(run_id=run_id, status="failed", reason=reason)

    def _read_pages(self, sql: str, after: object, size: int = _PAGE) -> Iterator[Any]:
        """Reads a query in pages. Its values are the batch, and the last of its first column."""
        while page := self.database.execute(f"{sql} LIMIT {size}", [self.id, after]):
            after = page[-1][0]
            yield from page

    def number_of(self, run_id: str) -> int:
        sql = "SELECT number FROM batch_rows WHERE run_id = ?"
        return int(self.database.execute(sql, [run_id])[0][0])

    def runs_of(self, slot: int) -> list[tuple[int, RunSummary]]:
        """Returns each run that a row has had, with its round, oldest first."""
        sql = "SELECT round, id, summary FROM batch_runs JOIN runs ON id = run_id"
        sql += " WHERE batch = ? AND slot = ? ORDER BY round, created"
        found = self.database.execute(sql, [self.id, slot])
        return [(round_, self._read_run(run_id, summary)) for round_, run_id, summary in found]

    def find_run_of_last_task(self, slot: int, digest: str) -> RunSummary | None:
        """Returns the row's latest finished run that had another prompt, tasklet or model."""
        sql = "SELECT id, summary FROM batch_runs JOIN runs ON id = run_id"
        sql += " WHERE batch = ? AND slot = ? AND digest <> ? AND status IN (?, ?, ?)"
        sql += " ORDER BY round DESC, created DESC LIMIT 1"
        found = self.database.execute(sql, [self.id, slot, digest, *FINAL])
        return self._read_run(*found[0]) if found else None

    def all_runs(self) -> Iterator[RunSummary]:
        """Yields the runs of every round."""
        sql = "SELECT run_id, summary FROM batch_runs JOIN runs ON id = run_id"
        sql += " WHERE batch = ? AND run_id > ? ORDER BY run_id"
        return (self._read_run(*found) for found in self._read_pages(sql, ""))

    def usage(self) -> Usage:
        return sum((run.usage for run in self.all_runs()), Usage())

    def open_runs(self, *, only_replaced: bool = False) -> list[StoredRun]:
        """Returns the runs that are under way or paused, or those of them that no row has now."""
        sql = "SELECT id FROM batch_runs JOIN runs ON id = run_id"
        sql += " WHERE batch = ? AND status IN ('running', 'paused')"
        if only_replaced:
            sql += " AND NOT EXISTS (SELECT 1 FROM batch_rows w WHERE w.run_id = id)"
        found = self.database.execute(sql, [self.id])
        return [StoredRun(self.database, run_id) for (run_id,) in found]

    def remove(self) -> None:
        """Deletes the batch, and leaves its runs to the caller."""
        with self.database.transaction():
            self.database.execute("DELETE FROM batches WHERE id = ?", [self.id])
            for table in ("batch_rows", "batch_runs"):
                self.database.execute(f"DELETE FROM {table} WHERE batch = ?", [self.id])
        shutil.rmtree(uploads_folder(self.id), ignore_errors=True)


def uploads_folder(batch_id: str) -> Path:
    """Returns where the files that were uploaded for a batch are kept."""
    return data_folder("uploads") / batch_id


def find_batch(database: Database, prefix: str) -> StoredBatch | None:
    """Finds a batch by its id or a unique prefix. A run with that very id goes first."""
    if prefix == ID_PREFIX or not prefix.startswith(ID_PREFIX):
        return None
    if StoredRun(database, prefix).exists():
        return None
    sql = "SELECT id FROM batches WHERE substr(id, 1, ?) = ? ORDER BY id LIMIT 6"
    ids = [batch_id for (batch_id,) in database.execute(sql, [len(prefix), prefix])]
    if len(ids) > 1:
        raise UsageError(f"'{prefix}' starts several ids ({', '.join(ids)}): give more of it")
    return StoredBatch(database, ids[0]) if ids else None


def batch_of(database: Database, run_id: str) -> StoredBatch | None:
    found = database.execute("SELECT batch FROM batch_runs WHERE run_id = ?", [run_id])
    return StoredBatch(database, found[0][0]) if found else None


def list_batches(database: Database, tasklet: str | None = None) -> list[StoredBatch]:
    """Returns the batches, newest first."""
    found = database.execute("SELECT id, tasklet FROM batches ORDER BY created DESC")
    return [StoredBatch(database, batch_id) for batch_id, name in found if tasklet in (None, name)]


def find_loose_runs(database: Database, prefix: str, tasklet: str) -> list[StoredRun]:
    """Returns the tasklet's runs whose ids have the prefix and that are in no batch."""
    sql = "SELECT id FROM runs WHERE tasklet = ? AND substr(id, 1, ?) = ?"
    sql += " AND NOT EXISTS (SELECT 1 FROM batch_runs WHERE run_id = id) ORDER BY created"
    found = database.execute(sql, [tasklet, len(prefix), prefix])
    return [StoredRun(database, run_id) for (run_id,) in found]
