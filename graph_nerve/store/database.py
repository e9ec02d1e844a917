"""What the store needs of a database, and the errors that it raises."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from graph_nerve.core.errors import SetupError, UsageError

HOLD_WAIT = 1
"""Seconds that `hold` waits for a run's lock, which inspecting or queueing it takes briefly."""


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

    def hold(self, run_id: str, *, evict: bool = False) -> AbstractContextManager[object]:
        """Locks a run for writing, or raises `RunIsHeld`. The lock never outlives the process.

        With `evict`, a shared database takes the lock from a holder that has gone silent.
        """

    def is_held(self, run_id: str) -> bool: ...

    def shrink(self) -> None:
        """Frees the disk space of removed runs."""

    def close(self) -> None: ...
