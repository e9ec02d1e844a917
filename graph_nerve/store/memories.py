"""Memories that outlast a run, in named stores."""

import hashlib
import time
from collections.abc import Mapping
from dataclasses import dataclass

from graph_nerve.core.changes import to_state_update
from graph_nerve.core.events import ActionFinished, Event, StateEdited
from graph_nerve.core.values import MAX_BYTES
from graph_nerve.store.database import Database


@dataclass(frozen=True)
class MemoryStore:
    """The memories that are kept under one name."""

    database: Database
    name: str

    def read(self) -> dict[str, str]:
        """Returns every memory, oldest first."""
        sql = "SELECT key, text FROM memories WHERE store = ? ORDER BY saved, key"
        return dict(self.database.execute(sql, [self.name]))

    def load(self) -> dict[str, str]:
        """Returns the memories that a run begins with."""
        return keep_newest(self.read())

    def write(self, changes: Mapping[str, str | None]) -> None:
        """Sets each memory, or deletes it for None. Runs that write other keys are not affected."""
        for key, text in sorted(changes.items()):  # In one order, so that no two writers deadlock.
            digest = hashlib.sha256(key.encode()).hexdigest()  # PostgreSQL can't index a long key.
            if text is None:
                sql = "DELETE FROM memories WHERE store = ? AND digest = ?"
                self.database.execute(sql, [self.name, digest], flush=True)
            else:
                sql = "INSERT INTO memories VALUES (?, ?, ?, ?, ?) ON CONFLICT (store, digest)"
                sql += " DO UPDATE SET text = excluded.text, saved = excluded.saved"
                self.database.execute(sql, [self.name, key, text, time.time(), digest], flush=True)


def keep_newest(memories: dict[str, str]) -> dict[str, str]:
    """Returns the newest memories that fit in a run's state, oldest first."""
    newest = []
    room = MAX_BYTES
    for key, text in reversed(memories.items()):
        size = len(f"{key}{text}".encode())
        if size <= room:
            newest.append((key, text))
            room -= size
    return dict(reversed(newest))


def count_memories(database: Database) -> dict[str, int]:
    """Returns how many memories each store holds."""
    return dict(database.execute("SELECT store, count(*) FROM memories GROUP BY 1 ORDER BY 1"))


def changes_to_write(event: Event) -> tuple[str, dict[str, str | None]] | None:
    """Returns the store and the memories that an event writes through, if it writes any."""
    if isinstance(event, ActionFinished | StateEdited) and event.memory_store:
        memory = to_state_update(event.changes).get("memory")
        return (event.memory_store, memory) if memory else None
    return None
