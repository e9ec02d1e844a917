"""The store's tables, as the list of migrations that every database goes through."""

import json
import secrets
from contextlib import suppress
from typing import Literal

from graph_nerve.core.errors import SetupError
from graph_nerve.store.database import Database
from graph_nerve.store.migrations.old_summaries import read_summary
from graph_nerve.store.words import SEARCHED, words_of_event

Dialect = Literal["sqlite", "postgres"]
_DAMAGE = ValueError, TypeError, KeyError, AttributeError, RecursionError
_COLUMN_TYPES = {
    "sqlite": {"serial": "INTEGER PRIMARY KEY", "bytes": "BLOB"},
    "postgres": {"serial": "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY", "bytes": "BYTEA"},
}

# SQLite searches an index that holds the words, and reads no event. PostgreSQL's can't hold them.
_SEARCH_INDEX = {"sqlite": "run_id, words", "postgres": "seq"}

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
    # A batch is stored, with its rows and the runs that each has had. Earlier ones are only runs,
    # which runs/batch/adoption.py takes up.
    "009_batches": [
        "CREATE TABLE batches (id TEXT PRIMARY KEY, created DOUBLE PRECISION NOT NULL,"
        " tasklet TEXT NOT NULL, recipe TEXT NOT NULL, cancel INTEGER NOT NULL DEFAULT 0)",
        "CREATE TABLE batch_rows (batch TEXT NOT NULL, slot INTEGER NOT NULL, number INTEGER,"
        " cells_digest TEXT NOT NULL, inputs_digest TEXT NOT NULL, run_id TEXT,"
        " body TEXT NOT NULL, PRIMARY KEY (batch, slot))",
        "CREATE INDEX rows_in_order ON batch_rows (batch, number)",
        "CREATE INDEX rows_by_run ON batch_rows (run_id)",
        "CREATE TABLE batch_runs (batch TEXT NOT NULL, run_id TEXT PRIMARY KEY,"
        " slot INTEGER NOT NULL, digest TEXT NOT NULL, round INTEGER NOT NULL)",
        "CREATE INDEX runs_by_batch ON batch_runs (batch, run_id)",
        "CREATE INDEX runs_by_row ON batch_runs (batch, slot)",
    ],
    # Runs are searched by their events' words, and added up by columns. A batch may be a server's.
    "010_search": [
        "ALTER TABLE events ADD COLUMN words TEXT",
        "CREATE INDEX events_with_words ON events ({searched}) WHERE words IS NOT NULL",
        "ALTER TABLE runs ADD COLUMN cost DOUBLE PRECISION",
        "ALTER TABLE runs ADD COLUMN failed_gate INTEGER NOT NULL DEFAULT 0",
        "CREATE INDEX runs_to_add_up"
        " ON runs (server, tasklet, owner, status, failed_gate, cost, id)",
        "ALTER TABLE batches ADD COLUMN server TEXT",
        "ALTER TABLE batches ADD COLUMN owner TEXT",
        "ALTER TABLE batches ADD COLUMN notes TEXT NOT NULL DEFAULT ''",
        "ALTER TABLE batches ADD COLUMN is_due INTEGER NOT NULL DEFAULT 0",
    ],
}


def migrate(database: Database, dialect: Dialect) -> None:
    """Applies the missing migrations. The caller must keep other processes from doing so too."""
    database.execute("CREATE TABLE IF NOT EXISTS migrations (name TEXT PRIMARY KEY)")
    applied = {name for (name,) in database.execute("SELECT name FROM migrations")}
    if applied - MIGRATIONS.keys():
        raise SetupError("the store was written by a later graph-nerve: upgrade this one")
    is_new_store = not applied
    for name, statements in MIGRATIONS.items():
        if name in applied:
            continue
        placeholders = {"random": secrets.token_hex(4), **_COLUMN_TYPES[dialect]}
        placeholders["searched"] = _SEARCH_INDEX[dialect]
        with database.transaction():
            for statement in statements:
                database.execute(statement.format(**placeholders))
            if not is_new_store:
                _convert_rows(name, database, dialect)
            database.execute("INSERT INTO migrations VALUES (?)", [name])


def _convert_rows(migration: str, database: Database, dialect: Dialect) -> None:
    """Does the part of a migration that SQL can't."""
    if migration == "006_journal":
        # It imports LangGraph, which is slow, and which most commands don't need.
        from graph_nerve.store.migrations.fold_checkpoints import fold_checkpoints_into_events

        fold_checkpoints_into_events(database.execute, *_checkpoint_tables(database, dialect))
    elif migration == "007_serving":
        _fill_columns(database)
    elif migration == "010_search":
        _fill_words(database)
        _fill_costs_and_gates(database)


def _checkpoint_tables(database: Database, dialect: Dialect) -> tuple[str, list[str]]:
    """Returns where formats before 006 kept checkpoints: the writes' column, and the tables."""
    if dialect == "sqlite":
        exists = database.execute("SELECT 1 FROM sqlite_master WHERE name = 'writes'")
        return "value", ["writes", "checkpoints"] if exists else []
    [(exists,)] = database.execute("SELECT to_regclass('checkpoint_writes')")
    return "blob", ["checkpoint_writes", "checkpoint_blobs", "checkpoints"] if exists else []


def _fill_columns(database: Database) -> None:
    """Gives the runs of earlier formats their status and tasklet. A damaged run keeps neither."""
    for (run_id,) in database.execute("SELECT id FROM runs"):
        sql = "SELECT summary, recipe FROM runs WHERE id = ?"
        [(summary, recipe)] = database.execute(sql, [run_id])
        with suppress(ValueError, TypeError, KeyError, RecursionError):
            ended = json.loads(summary) if summary else None
            if ended:
                status, tasklet = ended["status"], ended["tasklet"]
            else:
                status, tasklet = "running", json.loads(recipe)["tasklet"]["name"]
            sql = "UPDATE runs SET status = ?, tasklet = ? WHERE id = ?"
            database.execute(sql, [str(status), str(tasklet), run_id])


def _fill_words(database: Database) -> None:
    """Makes the runs of earlier formats searchable. A damaged event has no words."""
    sql = f"SELECT seq, type, body FROM events WHERE type IN ({', '.join('?' * len(SEARCHED))})"
    sql += " AND seq > ? ORDER BY seq LIMIT 500"
    after = 0
    while page := database.execute(sql, [*SEARCHED, after]):
        after = page[-1][0]
        for number, kind, body in page:
            with suppress(*_DAMAGE):
                words = words_of_event(kind, body)
                database.execute("UPDATE events SET words = ? WHERE seq = ?", [words, number])


def _fill_costs_and_gates(database: Database) -> None:
    for (run_id,) in database.execute("SELECT id FROM runs WHERE summary IS NOT NULL"):
        [(summary,)] = database.execute("SELECT summary FROM runs WHERE id = ?", [run_id])
        with suppress(*_DAMAGE):
            run = read_summary(json.loads(summary))
            sql = "UPDATE runs SET cost = ?, failed_gate = ? WHERE id = ?"
            database.execute(sql, [run.usage.cost, int(run.failed_gate), run_id])
