"""The database that several machines share: PostgreSQL.

A run is held by an advisory lock on the one connection that also writes it. So ending that
connection both frees the run and shuts its holder out, with no lease to expire.
"""

import re
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, TypeVar
from urllib.parse import urlsplit

import psycopg
from psycopg.conninfo import conninfo_to_dict

from graph_nerve.core.errors import SetupError
from graph_nerve.core.text import first_line
from graph_nerve.store.database import HOLD_WAIT, RunIsHeld, StoreLost
from graph_nerve.store.migrations.schema import MIGRATIONS, migrate

T = TypeVar("T")

PATIENCE = 60
"""Seconds to wait for a server that has gone away."""
_WAIT_FOR_ROOM = 20
"""Seconds to wait for a connection while the server has none to spare."""
# A refused connection has no error code, only its message.
_IS_FULL = re.compile("too many (clients|connections)|remaining connection slots")
_KEY = "hashtextextended(current_schema() || ' ' || %s, 0)"
# A live holder polls for cancellation every second, so one that is idle this long is gone.
_LATELY = "now() - interval '8 seconds'"
_EVICT = f"""
    SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)
    WHERE locktype = 'advisory' AND (classid::bigint << 32 | objid::bigint) = {_KEY}
    AND datname = current_database() AND state_change < {_LATELY}"""
# A server restart drops every lock. Holders get the same time to take theirs again.
_MAY_RETURN = f"SELECT 1 FROM holds WHERE run_id = %s AND pg_postmaster_start_time() > {_LATELY}"
_IS_OURS = "SELECT 1 FROM holds WHERE run_id = %s AND token = %s"
# Both ends must notice a machine that vanished without closing its connection.
_CLIENT = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5}
_SERVER = "SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5"


class Postgres:
    """One connection, which is made again after an outage if its runs are still ours."""

    def __init__(self, url: str) -> None:
        self._settings: dict[str, Any] = _CLIENT | _settings_in(url) | {"client_encoding": "utf8"}
        self._in_use = threading.RLock()
        self._in_transaction = False
        self._token = secrets.token_hex()
        self._held: set[str] = set()
        self._lost: StoreLost | None = None
        try:
            self._connection = self._connect_when_free()
        except psycopg.Error as error:
            raise _explain_outage(error) from None
        self._run_with_retries(self._set_up)

    def _connect(self) -> psycopg.Connection[Any]:
        connection = psycopg.Connection.connect(autocommit=True, **self._settings)
        connection.execute(_SERVER)
        return connection

    def _connect_when_free(self) -> psycopg.Connection[Any]:
        """Most connections last for one short request, so a full server soon has room."""
        deadline = time.monotonic() + _WAIT_FOR_ROOM
        while True:
            try:
                return self._connect()
            except psycopg.OperationalError as error:
                if not _IS_FULL.search(str(error)) or time.monotonic() > deadline:
                    raise
            time.sleep(0.25)

    def _set_up(self) -> None:
        """Migrates the tables. Locks only if needed, or a frozen worker could block the rest."""
        with suppress(psycopg.errors.UndefinedTable):
            if self._query("SELECT count(*) FROM migrations") == [(len(MIGRATIONS),)]:
                return
        while not self._lock("the tables", evict=False):
            time.sleep(0.1)
        self._query("CREATE TABLE IF NOT EXISTS holds (run_id TEXT PRIMARY KEY, token TEXT)")
        migrate(self, "postgres")
        self._unlock("the tables")

    def _query(self, sql: str, *values: Any) -> list[Any]:
        cursor = self._connection.execute(sql, [_without_nul(value) for value in values])
        return cursor.fetchall() if cursor.description else []

    def _run_with_retries(self, work: Callable[[], T]) -> T:
        """Runs `work`, and retries it after a lost connection if we still hold all our runs.

        The server may have committed the first try, so every write outside a transaction must
        be one that does no harm when it is repeated.
        """
        with self._in_use:
            deadline = time.monotonic() + PATIENCE
            while not self._lost:
                try:
                    if self._connection.closed and not self._in_transaction:
                        self._reconnect()
                    return work()
                except psycopg.Error as error:
                    if not self._connection.closed:
                        raise _explain_refusal(error) from error
                    if self._in_transaction or time.monotonic() > deadline:
                        self._lost = _explain_outage(error)
                    else:
                        time.sleep(0.25)
            raise self._lost

    def _reconnect(self) -> None:
        self._connection = self._connect()
        try:
            for run_id in self._held:
                self._hold_again(run_id)
        except BaseException:
            self._connection.close()  # Without all its locks, it must not write.
            raise

    def _hold_again(self, run_id: str) -> None:
        """Takes back the lock that ended with the last connection, unless another process has."""
        while self._query(_IS_OURS, run_id, self._token):
            if self._lock(run_id, evict=True):
                break
            time.sleep(0.25)  # The server has not yet noticed that the last connection is gone.
        if not self._query(_IS_OURS, run_id, self._token):
            self._lost = StoreLost(f"another process has taken run {run_id} over")
            raise self._lost

    def execute(self, sql: str, values: Sequence[Any] = (), *, flush: bool = False) -> list[Any]:
        return self._run_with_retries(lambda: self._query(sql.replace("?", "%s"), *values))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._in_use:
            self.execute("BEGIN")
            self._in_transaction = True
            try:
                yield
                self.execute("COMMIT")
            except BaseException:
                with suppress(psycopg.Error):
                    self._connection.rollback()
                raise
            finally:
                self._in_transaction = False

    @contextmanager
    def hold(self, run_id: str, *, evict: bool = False) -> Iterator[None]:
        def take() -> bool:
            if evict and self._query(_MAY_RETURN, run_id):
                return False
            if not self._lock(run_id, evict=evict):
                return False
            sql = "INSERT INTO holds VALUES (%s, %s) ON CONFLICT (run_id) DO UPDATE"
            self._query(f"{sql} SET token = excluded.token", run_id, self._token)
            self._held.add(run_id)
            return True

        deadline = time.monotonic() + HOLD_WAIT
        while not self._run_with_retries(take):
            if time.monotonic() > deadline:
                raise RunIsHeld(run_id)
            time.sleep(0.02)
        try:
            yield
        finally:
            self._held.remove(run_id)
            with self._in_use, suppress(psycopg.Error):  # A connection's locks end with it.
                self._query("DELETE FROM holds WHERE run_id = %s", run_id)
                self._unlock(run_id)

    def is_held(self, run_id: str) -> bool:
        if run_id in self._held:
            return True
        [(is_free,)] = self.execute(f"SELECT pg_try_advisory_xact_lock_shared({_KEY})", [run_id])
        return not is_free

    def _lock(self, name: str, *, evict: bool) -> bool:
        [(locked,)] = self._query(f"SELECT pg_try_advisory_lock({_KEY})", name)
        if evict and not locked:
            self._query(_EVICT, name)
        return bool(locked)

    def _unlock(self, name: str) -> None:
        self._query(f"SELECT pg_advisory_unlock({_KEY})", name)

    def shrink(self) -> None:
        self.execute("VACUUM (SKIP_LOCKED) runs, events, files, bundles, batch_rows, batch_runs")

    def close(self) -> None:
        self._connection.close()


def _without_nul(value: Any) -> Any:
    """Replaces the NUL characters in a string, which PostgreSQL's text can't hold."""
    return value.replace("\0", "\N{REPLACEMENT CHARACTER}") if isinstance(value, str) else value


def _settings_in(url: str) -> dict[str, Any]:
    """Parses the URL into connection settings. The error omits it, as it may hold a password."""
    with suppress(psycopg.Error, ValueError):
        parts = urlsplit(url)
        # With a stray @, part of a password would be read as the host, and shown in errors.
        has_stray_at = url.count("@") > min(parts.netloc.count("@"), 1)
        if parts.scheme in ("postgresql", "postgres") and not has_stray_at:
            return conninfo_to_dict(url)
    raise SetupError(
        "GRAPH_NERVE_DB is no PostgreSQL address: write it like "
        "postgresql://user:password@host:5432/database, with %40 for an @ and %2F for a /"
    )


def _explain_refusal(error: psycopg.Error) -> StoreLost:
    cure = "check that the role owns the database, and that the server has space"
    return StoreLost(f"PostgreSQL refused ({first_line(error)}): {cure}")


def _explain_outage(error: psycopg.Error) -> StoreLost:
    cause = first_line(error).rpartition("failed: ")[2]
    return StoreLost(f"can't use PostgreSQL ({cause}): start it, or check GRAPH_NERVE_DB")
