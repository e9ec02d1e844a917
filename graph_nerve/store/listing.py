"""Listing runs a page at a time, by indexed columns, so that a large store is no slower."""

import heapq
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple, get_args

from graph_nerve.core.changes import Status
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import RunSummary
from graph_nerve.core.text import did_you_mean
from graph_nerve.store.batches import StoredBatch
from graph_nerve.store.database import DamagedRun, Database
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.store.words import match_words, split_search

GATE_FAILED, UNSUCCESSFUL = "gate failed", "unsuccessful"
OUTCOMES = (UNSUCCESSFUL, GATE_FAILED, *get_args(Status))
_NO_SUCCESS = (GATE_FAILED, "failed", "impossible", "stuck", "limit", "interrupted", "cancelled")
_OUTCOME = f"CASE WHEN failed_gate = 1 THEN '{GATE_FAILED}' ELSE status END"
_ROWS_AT_ONCE = 60


def outcome_of(run: RunSummary) -> str:
    """Returns the status, unless the run has failed its gate."""
    return GATE_FAILED if run.failed_gate else run.status


def expand_outcome(outcome: str) -> Collection[str]:
    """Returns the outcomes that a filter stands for."""
    if outcome not in OUTCOMES:
        raise UsageError(f"there is no status '{outcome}': {did_you_mean(outcome, OUTCOMES)}")
    return _NO_SUCCESS if outcome == UNSUCCESSFUL else [outcome]


@dataclass
class Total:
    """How many runs there are, and what they have cost."""

    count: int = 0
    cost: float = 0
    unpriced: int = 0
    """How many of them have no known cost."""

    def add(self, cost: float | None) -> None:
        self.count += 1
        if cost is None:
            self.unpriced += 1
        else:
            self.cost += cost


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
    words: str = ""
    """A search. A run must have each word in its id, inputs, messages, result or reason."""
    outcome: str | None = None
    """One of `OUTCOMES`."""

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

    def add_up(self, database: Database) -> Total:
        where, values = self._where()
        sql = "SELECT count(*), coalesce(sum(cost), 0), count(*) - count(cost) FROM runs"
        total = Total(*database.execute(f"{sql} WHERE {where} AND status <> 'running'", values)[0])
        for run_id in self.find_unfinished(database):  # Only their events know how they stand.
            run = _read_summary(StoredRun(database, run_id), 0)
            if run and self._has_outcome(run):
                total.add(run.usage.cost)
        return total

    def find_batches(self, database: Database, *, only_due: bool = False) -> list[StoredBatch]:
        """Returns the batches of this server, owner and tasklets, newest first."""
        where, values = Selection(self.server, self.owner, self.tasklets)._where()
        if only_due:
            where += " AND is_due = 1"
        sql = f"SELECT id FROM batches WHERE {where} ORDER BY created DESC"
        return [StoredBatch(database, batch_id) for (batch_id,) in database.execute(sql, values)]

    def find_batches_of_runs(self, database: Database) -> set[str]:
        """Returns the ids of the batches that have one of these runs."""
        where, values = replace(self, in_batches=True)._where()
        sql = f"SELECT DISTINCT batch FROM batch_runs JOIN runs ON id = run_id WHERE {where}"
        return {batch_id for (batch_id,) in database.execute(sql, values)}

    def _has_outcome(self, run: RunSummary) -> bool:
        return not self.outcome or outcome_of(run) in expand_outcome(self.outcome)

    def list_runs(
        self, database: Database, statuses: Collection[str] = (), cursor: str | None = None
    ) -> Iterator[Listed]:
        """Yields the runs, newest first. A run that can't be read is listed as failed."""
        _check_statuses(statuses)
        place = read_cursor(cursor)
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
            if run and self._has_outcome(run) and (not statuses or run.status in statuses):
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
        if self.outcome:
            outcomes = ["running", *expand_outcome(self.outcome)]
            terms.append(f"{_OUTCOME} IN ({', '.join('?' for _ in outcomes)})")
            values.extend(outcomes)
        if words := split_search(self.words):
            condition, patterns = match_words("id", words)
            terms.append(condition)
            values.extend(patterns)
        return " AND ".join(terms), values


def _check_statuses(statuses: Collection[str]) -> None:
    known = get_args(Status)
    for status in statuses:
        if status not in known:
            raise UsageError(f"there is no status '{status}': {did_you_mean(status, known)}")


def read_cursor(cursor: str | None) -> tuple[float, str]:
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
