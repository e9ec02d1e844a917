"""One run's rows, on any `Database`."""

import json
import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from graph_nerve.context.config import RunConfig
from graph_nerve.core.changes import Status
from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import (
    EVENT,
    ApprovalAnswered,
    ApprovalRequested,
    BaseEvent,
    Event,
    FileChanged,
    ModelReplied,
    QuestionAsked,
    RunFinished,
)
from graph_nerve.core.run import UNDER_WAY, RunSummary, summarise
from graph_nerve.machine.home import copies_folder, data_folder
from graph_nerve.machine.paths import real_path
from graph_nerve.machine.writer import write_whole
from graph_nerve.models.keys import mask_for
from graph_nerve.store.database import DamagedRun, Database
from graph_nerve.store.memories import MemoryStore, changes_to_write
from graph_nerve.store.migrations.old_configs import read_config
from graph_nerve.store.migrations.old_summaries import read_summary
from graph_nerve.store.words import words_of_event

T = TypeVar("T")
E = TypeVar("E", bound=BaseEvent)
_MAY_REPEAT = ApprovalRequested | ApprovalAnswered | QuestionAsked | FileChanged
"""The events of which one call can have several."""


@dataclass(frozen=True)
class StoredRun:
    """A run in the store. Its events also serve as its journal of calls."""

    database: Database
    id: str

    def create(
        self, config: RunConfig, events: Iterable[Event], bundle: bytes | None = None
    ) -> None:
        execute = self.database.execute
        with self.database.transaction():
            if bundle and not execute("SELECT 1 FROM bundles WHERE digest = ?", [config.bundle]):
                sql = "INSERT INTO bundles VALUES (?, ?) ON CONFLICT DO NOTHING"
                execute(sql, [config.bundle, bundle])
            row = {"id": self.id, "created": time.time(), "recipe": config.to_stored()}
            row |= {"bundle": config.bundle, "tasklet": config.tasklet.name}
            origin = config.origin
            if origin:
                row |= {"server": origin.server, "started_by": origin.by, "owner": origin.owner}
            sql = f"INSERT INTO runs ({', '.join(row)}) VALUES ({', '.join('?' * len(row))})"
            execute(sql, list(row.values()))
            for event in events:
                event.run_id = self.id
                self._insert(event)  # A fork's copied events write no memories again.

    def exists(self) -> bool:
        return bool(self.database.execute("SELECT 1 FROM runs WHERE id = ?", [self.id]))

    def _column(self, name: str) -> Any:
        rows = self.database.execute(f"SELECT {name} FROM runs WHERE id = ?", [self.id])
        if not rows:
            raise UsageError(f"run {self.id} was removed")
        return rows[0][0]

    def _parse(self, validate: Callable[[Any], T], text: str) -> T:
        try:
            # Pydantic's own JSON parser can't read all the nesting that it writes.
            return validate(json.loads(text))
        except (ValueError, TypeError, RecursionError) as error:
            raise DamagedRun(f"run {self.id}") from error

    def created(self) -> float:
        return float(self._column("created"))

    def config(self) -> RunConfig:
        return self._parse(read_config, self._column("recipe"))

    def save_config(self, config: RunConfig) -> None:
        sql = "UPDATE runs SET recipe = ? WHERE id = ?"
        self.database.execute(sql, [config.to_stored(), self.id])

    def bundle(self, digest: str) -> bytes:
        [(data,)] = self.database.execute("SELECT data FROM bundles WHERE digest = ?", [digest])
        return bytes(data)

    def reopen(self, config: RunConfig, opening: Iterable[Event]) -> None:
        """Marks a stopped run as under way. The `opening` events are in the same transaction."""
        sql = "UPDATE runs SET recipe = ?, summary = NULL, cancel = 0, status = 'running'"
        sql += " WHERE id = ?"
        with self.database.transaction():
            self.database.execute(sql, [config.to_stored(), self.id])
            for event in opening:
                self._insert(event)

    def request_cancel(self) -> None:
        """Asks the run's holder to cancel it. This is the only write that needs no `hold`."""
        self.database.execute("UPDATE runs SET cancel = 1 WHERE id = ?", [self.id])

    def is_cancelled(self) -> bool:
        return bool(self._column("cancel"))

    def save_final_summary(self) -> RunSummary:
        """Returns the summary, and stores it if the run has stopped, so listing reads no events."""
        run = summarise(self.events())
        if run.status not in UNDER_WAY:
            self.keep_summary(run)
        return run

    def keep_summary(self, run: RunSummary) -> None:
        sql = "UPDATE runs SET summary = ?, status = ?, cost = ?, failed_gate = ?, is_notified = 0"
        values = [run.model_dump_json(), run.status, run.usage.cost, int(run.failed_gate), self.id]
        self.database.execute(f"{sql} WHERE id = ?", values, flush=True)

    def mark_notified(self) -> None:
        """Notes that no hook is due for its last stop, so that its server need not look again."""
        self.database.execute("UPDATE runs SET is_notified = 1 WHERE id = ?", [self.id])

    def last_event_number(self) -> int:
        sql = "SELECT max(seq) FROM events WHERE run_id = ?"
        return int(self.database.execute(sql, [self.id])[0][0] or 0)

    def end(self, status: Status, reason: str) -> RunSummary:
        """Ends a run that no process is executing, and returns its summary."""
        self.add(RunFinished.of(status, mask_for()(reason), run_id=self.id))
        return self.save_final_summary()

    def final_summary(self) -> RunSummary | None:
        """Returns the summary that was stored when the run stopped, or None if there is none."""
        kept = self._column("summary")
        return self._parse(read_summary, kept) if kept else None

    def summary(self) -> RunSummary:
        run = self.final_summary()
        if run:
            return run
        was_held = self.database.is_held(self.id)  # Ask first, or a run ending now looks killed.
        run = summarise(self.events())
        if not run.run_id and self.exists():
            raise DamagedRun(f"run {self.id}")
        if run.status == "running" and not was_held and not self.database.is_held(self.id):
            run.status, run.reason = self._status_without_process()
        return run

    def _status_without_process(self) -> tuple[Status, str]:
        """Returns the status and the reason of a run that has not ended, and that nobody holds."""
        config = self.config()
        if config.queue:
            return "queued", "its worker has gone, and another will take it"
        if config.is_left_to_server:
            return "queued", "it goes on when its server takes it up again"
        return "interrupted", "its process was killed"

    def load_memories(self, name: str) -> dict[str, str]:
        return MemoryStore(self.database, name).load()

    def add(self, event: Event, *, flush: bool = False) -> bool:
        """Stores the event and its memories in one transaction, so that each is written once."""
        written = changes_to_write(event)
        if not written:
            return self._insert(event, flush=flush)
        store_name, memories = written
        with self.database.transaction():
            is_new = self._insert(event)
            if is_new:
                MemoryStore(self.database, store_name).write(memories)
        return is_new

    def _insert(self, event: Event, *, flush: bool = False) -> bool:
        """Returns False if an earlier attempt at the step has stored an event of this type and key.

        An insert is sent again if the connection was lost before its answer came. So an event
        with no key of its own gets a random one, by which the table refuses the second copy.
        """
        key = event.key
        if not key or isinstance(event, _MAY_REPEAT):
            key = f"~{secrets.token_urlsafe(8)}"
        body = _to_stored(event)
        row = [body, self.id, event.type, key]
        insert = "INSERT INTO events (body, run_id, type, key, words) VALUES (?, ?, ?, ?, ?)"
        insert += " ON CONFLICT DO NOTHING RETURNING seq"
        if self.database.execute(insert, [*row, words_of_event(event.type, body)], flush=flush):
            return True
        same_event = "run_id = ? AND type = ? AND key = ?"
        if isinstance(event, ModelReplied):  # An action that is run again has asked again.
            self.database.execute(f"UPDATE events SET body = ? WHERE {same_event}", row)
            return True
        # The body has the event's time, so an equal one can only be from this very insert.
        is_ours = f"SELECT 1 FROM events WHERE body = ? AND {same_event}"
        return bool(self.database.execute(is_ours, row))

    def first_event(self) -> Event | None:
        sql = "SELECT body FROM events WHERE run_id = ? ORDER BY seq LIMIT 1"
        rows = self.database.execute(sql, [self.id])
        return self._parse(EVENT.validate_python, rows[0][0]) if rows else None

    def events(self) -> Iterator[Event]:
        return (event for _, event in self.numbered_events())

    def numbered_events(self, after: int = 0) -> Iterator[tuple[int, Event]]:
        sql = "SELECT seq, body FROM events WHERE run_id = ? AND seq > ? ORDER BY seq LIMIT 500"
        while rows := self.database.execute(sql, [self.id, after]):
            after = rows[-1][0]
            for number, body in rows:
                yield number, self._parse(EVENT.validate_python, body)

    def find(self, kind: type[E], key: str) -> E | None:
        sql = "SELECT body FROM events WHERE run_id = ? AND key = ? AND type = ?"
        rows = self.database.execute(sql, [self.id, key, kind.model_fields["type"].default])
        return self._parse(kind.model_validate, rows[0][0]) if rows else None

    def save_file(self, name: str, data: bytes) -> None:
        sql = "INSERT INTO files VALUES (?, ?, ?) ON CONFLICT DO NOTHING"
        self.database.execute(sql, [self.id, name, data])

    def read_file(self, name: str) -> bytes | None:
        sql = "SELECT data FROM files WHERE run_id = ? AND name = ?"
        rows = self.database.execute(sql, [self.id, name])
        return bytes(rows[0][0]) if rows else None

    def path_of(self, name: str) -> Path:
        path = data_folder("files", self.id) / name
        write_whole(real_path(path.parent) / name, self.read_file(name) or b"")
        return path

    def copy_files(self, source: "StoredRun") -> None:
        sql = "INSERT INTO files SELECT ?, name, data FROM files WHERE run_id = ?"
        self.database.execute(f"{sql} ON CONFLICT DO NOTHING", [self.id, source.id])

    def remove(self) -> None:
        """Deletes the run. Its row goes first, so that what a crash leaves behind is not a run."""
        execute = self.database.execute
        with self.database.transaction():
            for (digest,) in execute("DELETE FROM runs WHERE id = ? RETURNING bundle", [self.id]):
                unused = "NOT EXISTS (SELECT 1 FROM runs WHERE bundle = digest)"
                execute(f"DELETE FROM bundles WHERE digest = ? AND {unused}", [digest])
            for table in ("events", "files"):
                execute(f"DELETE FROM {table} WHERE run_id = ?", [self.id])
        for folder in (data_folder("files") / self.id, *copies_folder().glob(f"{self.id}@*")):
            shutil.rmtree(folder, ignore_errors=True)


def _to_stored(event: Event) -> str:
    """Returns the event's JSON without its empty fields, which reading it puts back."""
    defaults = _empty_defaults(type(event))
    unset = {name for name, empty in defaults.items() if getattr(event, name) == empty}
    return event.model_dump_json(exclude=unset)


@cache
def _empty_defaults(kind: type[BaseEvent]) -> dict[str, Any]:
    """Any other default is stored, so that a later release may change it."""
    defaults = {name: field.default for name, field in kind.model_fields.items()}
    return {name: value for name, value in defaults.items() if value in (None, 0, "", [], {})}
