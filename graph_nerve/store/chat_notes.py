"""Notes that tie a request to the chat API to the paused run that it began or answered.

The notes are empty files of the run, so they are removed with it. A run's id begins with the
digest of the conversation that started it, so its notes are found by the table's index.
"""

import secrets
from typing import NamedTuple

from graph_nerve.store.database import Database
from graph_nerve.store.stored_run import StoredRun

_FORMAT = "chat-1"
_DIGEST_LENGTH = 12


class Turn(NamedTuple):
    """Two digests of a conversation, up to one of the user's messages."""

    user_digest: str
    """Of the caller, the tasklet and the user's messages. Front ends rewrite the other messages."""
    full_digest: str
    """Of all that was sent."""


class Note(NamedTuple):
    """One fact about one request."""

    turn: Turn
    fact: str


def run_id_for(turn: Turn) -> str:
    """Returns a new id for the run that this turn starts."""
    return turn.user_digest[:_DIGEST_LENGTH] + secrets.token_hex(4)


def find_newest_run(database: Database, first: Turn) -> StoredRun | None:
    """Returns the last run that such a turn has started."""
    sql = "SELECT id FROM runs WHERE id BETWEEN ? AND ? ORDER BY created DESC LIMIT 1"
    rows = database.execute(sql, _range_of_ids(first))
    return StoredRun(database, rows[0][0]) if rows else None


def _range_of_ids(first: Turn) -> list[str]:
    digest = first.user_digest[:_DIGEST_LENGTH]
    return [digest + "00000000", digest + "ffffffff"]


def add_note(stored: StoredRun, note: Note) -> None:
    stored.save_file("/".join([_FORMAT, *note.turn, note.fact]), b"")


def read_notes(database: Database, first: Turn) -> dict[str, list[Note]]:
    """Returns the notes of each run that such a turn has started, the newest run first."""
    rows = database.execute(
        "SELECT run_id, name FROM files JOIN runs ON runs.id = run_id"
        " WHERE run_id BETWEEN ? AND ? AND name LIKE ? ORDER BY created DESC",
        [*_range_of_ids(first), f"{_FORMAT}/%"],
    )
    notes: dict[str, list[Note]] = {}
    for run_id, name in rows:
        _, user_digest, full_digest, fact = name.split("/")
        notes.setdefault(run_id, []).append(Note(Turn(user_digest, full_digest), fact))
    return notes
