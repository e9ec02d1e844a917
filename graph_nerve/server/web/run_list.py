"""The page's list: runs and batches that match a search, with their count and cost."""

import heapq
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import PurePath
from typing import Any
from urllib.parse import quote, urlencode

from graph_nerve.core.errors import GraphNerveError
from graph_nerve.core.events import RunStarted
from graph_nerve.core.run import RunSummary
from graph_nerve.runs.batch.batch import Batch
from graph_nerve.server.callers import Caller
from graph_nerve.server.submissions import Submissions
from graph_nerve.store.batches import StoredBatch
from graph_nerve.store.database import DamagedRun, Database
from graph_nerve.store.listing import (
    OUTCOMES,
    Listed,
    Selection,
    expand_outcome,
    outcome_of,
    read_cursor,
)
from graph_nerve.store.runs import open_store
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.store.words import fold, split_search

_SHOWN = 50


@dataclass(frozen=True)
class Entry:
    """A run or a batch, as a line of the list."""

    run: RunSummary
    created: float
    subject: str
    """What sets it apart."""
    started_by: str | None
    counts: Mapping[str, int] | None = None
    """A batch's rows, by outcome."""
    matches_by_row: bool = False
    """Whether the search has found one of a batch's rows, and not the batch's name."""

    @property
    def outcome(self) -> str:
        if self.counts and self.run.status != "complete":
            return self.run.status
        return outcome_of(self.run)

    @property
    def place(self) -> tuple[float, str]:
        return self.created, self.run.run_id

    @property
    def link(self) -> str:
        return f"{'page' if self.counts is None else 'batch'}/{quote(self.run.run_id)}"


def describe_batch(batch: Batch) -> Entry:
    summary, upload = batch.summary(), batch.stored.upload()
    counts = Counter(summary.counts)
    if summary.gate:
        counts = Counter(outcome_of(row.run) for row in batch.rows())
    subject = f"{summary.rows} rows of {PurePath(summary.source).name}"
    owner = upload.owner if upload else None
    return Entry(summary, summary.started, subject, owner, dict(counts.most_common()))


class RunList:
    """Finds what a caller asks for, among what they may see."""

    def __init__(self, submissions: Submissions) -> None:
        self._runs = submissions
        self._batches: dict[str, tuple[object, Entry]] = {}
        """Each batch's entry, with the version that it was made from. Making it reads every row."""

    def describe(self, caller: Caller, query: Mapping[str, str]) -> dict[str, Any]:
        """Returns what `run_list.html` shows."""
        chosen = {name: query.get(name, "").strip() for name in ("q", "status", "tasklet")}
        selection = replace(
            self._runs.select(caller, chosen["tasklet"]),
            words=chosen["q"],
            outcome=chosen["status"] or None,
            in_batches=False,
        )
        cursor = query.get("cursor")
        with open_store(self._runs.service.options.store) as store:
            database = store.database
            batches = list(self._find_batches(database, selection))
            runs = (_describe_run(database, it) for it in selection.list_runs(database, (), cursor))
            older = (batch for batch in batches if batch.place < read_cursor(cursor))
            merged = heapq.merge(runs, older, key=lambda entry: entry.place, reverse=True)
            entries = list(islice(merged, _SHOWN + 1))
            total = selection.add_up(database)
        run_count = total.count
        for batch in batches:
            total.add(batch.run.usage.cost)
        return {
            "entries": entries[:_SHOWN],
            "run_count": run_count,
            "batch_count": len(batches),
            "total": total,
            "chosen": chosen,
            "outcomes": OUTCOMES,
            "older": _link_to_older(entries, chosen),
        }

    def _find_batches(self, database: Database, selection: Selection) -> Iterator[Entry]:
        """A batch matches as any of its rows does, and by its id, tasklet and file."""
        words, batches = split_search(selection.words), selection.find_batches(database)
        with_words: set[str] = set()
        if words and batches:
            with_words = Selection(words=selection.words).find_batches_of_runs(database)
        for stored in batches:
            entry = self._read_batch(stored)
            name = fold(f"{stored.id} {entry.run.tasklet} {entry.subject}")
            if not all(word in name for word in words):
                if stored.id not in with_words:
                    continue
                entry = replace(entry, matches_by_row=True)
            outcomes = {entry.outcome, *(entry.counts or ())}
            if not selection.outcome or outcomes.intersection(expand_outcome(selection.outcome)):
                yield entry

    def _read_batch(self, stored: StoredBatch) -> Entry:
        try:
            version = stored.version()
            known = self._batches.get(stored.id)
            if not known or known[0] != version:
                known = self._batches[stored.id] = version, describe_batch(Batch.open(stored))
        except (GraphNerveError, ValueError, TypeError):  # It must not take the list with it.
            run = RunSummary(run_id=stored.id, status="failed")
            return Entry(run, 0, str(DamagedRun(stored.id)), None, {})
        return known[1]


def _describe_run(database: Database, listed: Listed) -> Entry:
    """A run is told by its inputs and its first message, as the goal changes with each turn."""
    run = listed.run
    try:
        first = StoredRun(database, run.run_id).first_event()
    except DamagedRun:
        first = None
    variables, prompt = run.variables, run.goal
    if isinstance(first, RunStarted):
        variables, prompt = first.variables, first.prompt
    inputs = [f"{name}: {value}" for name, value in variables.items() if value and name != "PWD"]
    parts = [", ".join(inputs)]
    if isinstance(first, RunStarted):
        parts.append(", ".join(file.name for file in first.attachments))
    if prompt != run.tasklet:  # A workflow's is only its name.
        parts.append(prompt)
    subject = " · ".join(filter(None, parts))
    return Entry(run, read_cursor(listed.cursor)[0], subject, listed.started_by)


def _link_to_older(entries: list[Entry], chosen: Mapping[str, str]) -> str | None:
    if len(entries) <= _SHOWN:
        return None
    created, run_id = entries[_SHOWN - 1].place
    return urlencode({**chosen, "cursor": f"{created!r}_{run_id}"})
