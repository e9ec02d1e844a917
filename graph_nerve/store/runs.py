"""Stored runs, on any `Database`."""

import re
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

from graph_nerve.core.errors import SetupError, UsageError
from graph_nerve.core.events import (
    EVENT,
    ActionFinished,
    ActionStarted,
    ApprovalAnswered,
    ApprovalRequested,
    Event,
    ModelAsked,
    ModelReplied,
)
from graph_nerve.core.home import data_folder
from graph_nerve.core.run import Run, summarise
from graph_nerve.store.database import Database
from graph_nerve.store.recipe import Recipe
from graph_nerve.store.sqlite import Sqlite


@dataclass(frozen=True)
class StoredRun:
    """One run's rows. Its events are also its journal of actions."""

    database: Database
    id: str

    def create(self, recipe: Recipe, events: Iterable[Event]) -> None:
        with self.database.transaction():
            row = [self.id, time.time(), recipe.model_dump_json()]
            self.database.execute("INSERT INTO runs (id, created, recipe) VALUES (?, ?, ?)", row)
            for event in events:
                event.run_id = self.id
                self.add(event)

    def exists(self) -> bool:
        return bool(self.database.execute("SELECT 1 FROM runs WHERE id = ?", [self.id]))

    def recipe(self) -> Recipe:
        [(text,)] = self.database.execute("SELECT recipe FROM runs WHERE id = ?", [self.id])
        return Recipe.model_validate_json(text)

    def reopen(self, recipe: Recipe) -> None:
        sql = "UPDATE runs SET recipe = ?, summary = NULL WHERE id = ?"
        self.database.execute(sql, [recipe.model_dump_json(), self.id])

    def settle(self) -> Run:
        """Keeps the summary of a run that has stopped, so that listing it reads no events."""
        run = summarise(self.events())
        sql = "UPDATE runs SET summary = ? WHERE id = ?"
        self.database.execute(sql, [run.model_dump_json(), self.id])
        return run

    def summary(self) -> Run:
        held = self.database.is_held(self.id)
        [(kept,)] = self.database.execute("SELECT summary FROM runs WHERE id = ?", [self.id])
        run = Run.model_validate_json(kept) if kept else summarise(self.events())
        if run.status == "running" and not held:
            run.status, run.reason = "interrupted", "its process was killed"
        return run

    def add(self, event: Event) -> bool:
        may_repeat = not event.key or isinstance(event, ApprovalRequested | ApprovalAnswered)
        body = event.model_dump_json()
        identity = [self.id, event.type, None if may_repeat else event.key]
        if self.database.execute(
            "INSERT INTO events (body, run_id, type, key) VALUES (?, ?, ?, ?)"
            " ON CONFLICT DO NOTHING RETURNING seq",
            [body, *identity],
            flush=not isinstance(event, ModelAsked | ModelReplied),  # The model can be asked again.
        ):
            return True
        if isinstance(event, ModelReplied):  # The first reply was lost before its checkpoint.
            sql = "UPDATE events SET body = ? WHERE run_id = ? AND type = ? AND key = ?"
            self.database.execute(sql, [body, *identity])
        return isinstance(event, ModelReplied)

    def events(self) -> Iterator[Event]:
        after, sql = 0, "SELECT seq, body FROM events WHERE run_id = ? AND seq > ? ORDER BY seq"
        while rows := self.database.execute(f"{sql} LIMIT 500", [self.id, after]):
            after = rows[-1][0]
            yield from (EVENT.validate_json(body) for _, body in rows)

    def journal(self, key: str) -> ActionStarted | ActionFinished | None:
        sql = "SELECT type, body FROM events WHERE run_id = ? AND key = ?"
        entries = dict(self.database.execute(sql, [self.id, key]))
        if finished := entries.get("action_finished"):
            return ActionFinished.model_validate_json(finished)
        started = entries.get("action_started")
        return ActionStarted.model_validate_json(started) if started else None

    def save_file(self, name: str, data: bytes) -> None:
        sql = "INSERT INTO files VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        self.database.execute(sql, [self.id, name, data])

    def read_file(self, name: str) -> bytes | None:
        sql = "SELECT data FROM files WHERE run_id = ? AND name = ?"
        return next((bytes(data) for (data,) in self.database.execute(sql, [self.id, name])), None)

    def path_of(self, name: str) -> Path:
        path = data_folder("files", self.id) / name
        path.write_bytes(self.read_file(name) or b"")
        return path

    def copy_files(self, source: "StoredRun") -> None:
        sql = "INSERT INTO files SELECT ?, name, data FROM files WHERE run_id = ?"
        self.database.execute(sql, [self.id, source.id])

    def remove(self) -> None:
        """The row goes first: without it, whatever a crash leaves behind is not a run."""
        with self.database.transaction():
            self.database.execute("DELETE FROM runs WHERE id = ?", [self.id])
            for table in ("events", "files"):
                self.database.execute(f"DELETE FROM {table} WHERE run_id = ?", [self.id])
        self.database.checkpointer().delete_thread(self.id)
        shutil.rmtree(data_folder("files") / self.id, ignore_errors=True)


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
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,99}", run_id):
            raise UsageError(f"'{run_id}' won't do as a run id: use letters, digits, _ . and -")
        run = StoredRun(self.database, run_id)
        with self.database.hold(run_id):
            if run.exists():
                raise UsageError(f"run {run_id} exists: resume it, rm it, or choose another id")
            run.remove()
            yield run


@contextmanager
def open_store() -> Iterator[Store]:
    try:
        database = Sqlite(data_folder() / "runs.db")
    except OSError as error:
        cure = "set GRAPH_NERVE_HOME to a folder that you can write"
        raise SetupError(f"can't use {error.filename} ({error.strerror}): {cure}") from error
    with closing(database):
        yield Store(database)
