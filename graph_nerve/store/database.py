"""What the store needs of a database, and the migrations that every database goes through."""

import secrets
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from graph_nerve.core.errors import SetupError, UsageError

HOLD_WAIT = 1
"""Seconds that `hold` waits for a run's lock, which inspecting or queueing it takes briefly."""

# Migrations only go forward. Never edit a released one: add the next, and a fixture in tests.
MIGRATIONS = {
    "001_runs": [
        "CREATE TABLE runs (id TEXT PRIMARY KEY, created DOUBLE PRECISION NOT NULL,"
        " recipe TEXT NOT NULL, summary TEXT)",
        "CREATE TABLE events (seq {serial}, run_id TEXT NOT NULL, type TEXT NOT NULL,"
        " key TEXT, body TEXT NOT NULL)",
        "CREATE INDEX events_in_order ON events (run_id, seq)",
        "CREATE UNIQUE INDEX journal ON events (run_id, key, type)",
        "CREATE TABLE files (run_id TEXT NOT NULL, name TEXT NOT NULL, data {bytes} NOT NULL,"
        " PRIMARY KEY (run_id, name))",
    ],
    "002_workers": [
        "CREATE TABLE bundles (digest TEXT PRIMARY KEY, data {bytes} NOT NULL)",
        "ALTER TABLE runs ADD COLUMN bundle TEXT REFERENCES bundles",
        "ALTER TABLE runs ADD COLUMN cancel INTEGER NOT NULL DEFAULT 0",
        "CREATE INDEX runs_by_bundle ON runs (bundle)",
        "CREATE TABLE store (id TEXT NOT NULL)",
        "INSERT INTO store VALUES ('{random}')",
    ],
    # From this format on, checkpoints keep a reply's later calls apart from the pending one,
    # and a fork copies its original's checkpoints.
    "003_history": ["CREATE TABLE removed (id TEXT PRIMARY KEY)"],
    # With it come the events of turns, questions and cuts, and attachments among a run's files.
    "004_conversations": [
        "CREATE TABLE memories (store TEXT NOT NULL, key TEXT NOT NULL, text TEXT NOT NULL,"
        " saved DOUBLE PRECISION NOT NULL, digest TEXT NOT NULL, PRIMARY KEY (store, digest))"
    ],
    # Checkpoints keep a record of each stage, and items and parallel calls are subgraphs.
    "005_branches": [],
    # A run is rebuilt from its events, so what only its checkpoints held moves into those.
    "006_journal": [],
    # Runs are listed by columns, and know their server. `status` is "running" until one stops.
    "007_serving": [
        "ALTER TABLE runs ADD COLUMN status TEXT NOT NULL DEFAULT 'running'",
        "ALTER TABLE runs ADD COLUMN tasklet TEXT",
        "ALTER TABLE runs ADD COLUMN server TEXT",
        "ALTER TABLE runs ADD COLUMN started_by TEXT",
        "ALTER TABLE runs ADD COLUMN owner TEXT",
        "ALTER TABLE runs ADD COLUMN is_notified INTEGER NOT NULL DEFAULT 0",
        "CREATE INDEX runs_by_time ON runs (created, id)",
        "CREATE INDEX runs_by_status ON runs (status, created, id)",
        "CREATE INDEX runs_by_tasklet ON runs (tasklet, created, id)",
        "CREATE INDEX served_by_time ON runs (server, created, id) WHERE server IS NOT NULL",
        "CREATE INDEX served_by_status ON runs (server, status, created, id)"
        " WHERE server IS NOT NULL",
        "CREATE INDEX served_by_owner ON runs (server, owner, created, id)"
        " WHERE server IS NOT NULL",
        "CREATE INDEX owned_by_status ON runs (server, owner, status, created, id)"
        " WHERE server IS NOT NULL",
        "CREATE INDEX served_unnotified ON runs (server, is_notified, created)"
        " WHERE server IS NOT NULL",
        "CREATE TABLE tokens (name TEXT PRIMARY KEY, digest TEXT NOT NULL UNIQUE,"
        " is_approver INTEGER NOT NULL)",
        "CREATE TABLE sessions (digest TEXT PRIMARY KEY, server TEXT NOT NULL,"
        " token TEXT NOT NULL, expires DOUBLE PRECISION NOT NULL)",
    ],
    # A request's event has its edit of the window. graph/migrations/ replays earlier steps.
    "008_edits": [],
}


class RunIsHeld(UsageError):
    """Another process has the run's lock."""

    def __init__(self, run_id: str) -> None:
        super().__init__(f"run {run_id} is running in another process: wait for it, or cancel it")


class StoreLost(SetupError):
    """The store can no longer be written, so the run stops as it would in a crash."""


class DamagedRun(SetupError):
    """A stored run can't be read."""

    def __init__(self, subject: str) -> None:
        super().__init__(
            f"{subject} can't be read: upgrade graph-nerve if a later one wrote it; "
            "else it is damaged, and `rm` removes the run"
        )


class Database(Protocol):
    """SQLite or PostgreSQL, as the store uses it."""

    def execute(self, sql: str, values: Sequence[Any] = (), *, flush: bool = False) -> list[Any]:
        """Runs one statement, with `?` for each value. With `flush` it survives a power cut."""

    def transaction(self) -> AbstractContextManager[object]:
        """Opens a transaction. Its commit flushes it to disk, along with all earlier writes."""

    def checkpoint_tables(self) -> tuple[str, list[str]]:
        """Returns where formats before 006 kept checkpoints: the writes' column, and the tables."""

    def hold(self, run_id: str, *, evict: bool = False) -> AbstractContextManager[object]:
        """Locks a run for writing, or raises `RunIsHeld`. The lock never outlives the process.

        With `evict`, a shared database takes the lock from a holder that has gone silent.
        """

    def is_held(self, run_id: str) -> bool: ...

    def shrink(self) -> None:
        """Frees the disk space of removed runs."""

    def close(self) -> None: ...


def migrate(database: Database, **types: str) -> None:
    """Applies the missing migrations. The caller must keep other processes from doing so too."""
    database.execute("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)")
    applied = {name for (name,) in database.execute("SELECT name FROM migrations")}
    if applied - MIGRATIONS.keys():
        raise SetupError("the store was written by a later graph-nerve: upgrade this one")
    for name, statements in MIGRATIONS.items():
        if name not in applied:
            with database.transaction():
                for statement in statements:
                    database.execute(statement.format(random=secrets.token_hex(4), **types))
                if name == "006_journal" and applied:
                    from graph_nerve.store.migrations.fold_checkpoints import (
                        fold_checkpoints_into_events,
                    )

                    fold_checkpoints_into_events(database.execute, *database.checkpoint_tables())
                if name == "007_serving" and applied:
                    from graph_nerve.store.listing import fill_columns

                    fill_columns(database)
                database.execute("INSERT INTO migrations VALUES (?)", [name])
