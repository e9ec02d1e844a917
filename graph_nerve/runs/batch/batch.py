"""A stored batch: its rows, how it stands, and what can be done with it as a whole.

`runs` and `show` import this, so what only a running batch needs is imported where it is used.
"""

import heapq
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cached_property
from itertools import filterfalse, takewhile
from pathlib import PurePath

from pydantic import computed_field

from graph_nerve.core.action_counts import ActionCounts, add_counts, describe_actions
from graph_nerve.core.changes import Status
from graph_nerve.core.run import UNDER_WAY, RunSummary
from graph_nerve.core.secrets import Mask
from graph_nerve.core.usage import Usage
from graph_nerve.runs.batch.recipe import Recipe
from graph_nerve.runs.batch.row import Row
from graph_nerve.runs.known_answers import KnownAnswers
from graph_nerve.spec.workflow import Runnable
from graph_nerve.store.batches import StoredBatch, find_batch, list_batches
from graph_nerve.store.database import RunIsHeld
from graph_nerve.store.listing import Selection
from graph_nerve.store.runs import Store
from graph_nerve.views.results import Results, Wrong

_CANCEL_SECONDS = 15
_BY_URGENCY: tuple[Status, ...] = (
    *("running", "queued", "cancelled", "paused", "interrupted"),
    *("failed", "limit", "stuck", "impossible"),
)


class BatchSummary(RunSummary, defer_build=True):
    """The state of a batch, in the form of a run's.

    Its `usage` and `total_actions` are of all its rounds, and its `actions` of each row's last run.
    """

    source: str = ""
    output: str | None = None
    round: int = 1
    rows: int = 0
    counts: dict[str, int] = {}
    """The number of rows, by status."""

    @computed_field  # type: ignore[prop-decorator]
    @property
    def actions_text(self) -> str | None:
        spans = "in the rows' latest runs", "since the batch began"
        return describe_actions(self.actions, self.total_actions, *spans)

    def has_rows_beside(self, statuses: Collection[str]) -> bool:
        """Whether a filter by status, if there is one, leaves out a row that has run."""
        return bool(statuses and self.counts.keys() - {*statuses, "skipped", "queued"})


class Batch:
    """A batch in the store."""

    def __init__(self, stored: StoredBatch, recipe: Recipe, mask: Mask | None = None) -> None:
        self.stored, self.recipe, self.id = stored, recipe, stored.id
        self.mask = mask or Mask({})
        self.new_gate: str | None = None
        """The tasklet's `fail_if`, if it has changed since the last command."""

    @classmethod
    def open(cls, stored: StoredBatch) -> "Batch":
        return cls(stored, Recipe(**stored.recipe()))

    @classmethod
    def find(cls, store: Store, name: str) -> "Batch | None":
        stored = find_batch(store.database, name)
        return cls.open(stored) if stored else None

    @cached_property
    def tasklet(self) -> Runnable:
        return self.recipe.read_config().tasklet

    def save(self) -> None:
        recipe = asdict(self.recipe)
        for key in ("prompt", "settings"):
            recipe[key] = self.mask(recipe[key])
        self.stored.save_recipe(self.tasklet.name, recipe)

    @contextmanager
    def hold(self) -> Iterator[None]:
        """Keeps other processes from changing the batch. Raises `RunIsHeld` if one has it."""
        with self.stored.database.hold(self.id):
            yield

    def make_run_id(self, slot: int, digest: str, redone_in: int = 0) -> str:
        from graph_nerve.runs.batch.identity import digest_of

        return f"{self.recipe.name}-{digest_of(self.id, slot, digest, redone_in)}"

    def rows(self, after: int = 0) -> Iterator[Row]:
        """Yields the rows in the input's order, from the one after that number."""
        return map(Row.from_state, self.stored.rows(after))

    def row(self, number: int) -> Row:
        return Row.from_state(next(self.stored.rows(number - 1, page_size=1)))

    def rows_in_limit(self) -> Iterator[Row]:
        last = self.recipe.last_row
        first = takewhile(lambda row: last is None or row.number <= last, self.rows())
        return filter(self._is_in_limit, first)

    def _is_in_limit(self, row: Row) -> bool:
        last = self.recipe.last_row
        if last is None:
            return True
        if self.recipe.expect and (row.skipped or not self.answers.read(row.cells)):
            return False
        return row.number <= last

    def is_chosen(self, row: Row) -> bool:
        """Whether the last command was for this row, if it is within the limit."""
        return not self.recipe.only_redo or row.round == self.recipe.round

    def rows_to_do(self) -> Iterator[Row]:
        return (row for row in self.rows_in_limit() if row.is_unfinished and self.is_chosen(row))

    def shown_rows(self) -> Iterator[Row]:
        """Yields the rows of the results. `--limit` leaves the rest out only if none has run."""
        left_out = filterfalse(self._is_in_limit, self.rows())
        if self.recipe.last_row and any(row.begun or row.earlier for row in left_out):
            return self.rows()
        return self.rows_in_limit()

    def history(self, row: Row) -> list[tuple[int, RunSummary]]:
        """Returns each run that the row has had, with its round, oldest first."""
        return self.stored.runs_of(row.slot)

    def results(self) -> Results:
        rows = ((row.cells, row.shown_run) for row in self.shown_rows())
        score = self._score if self.recipe.expect else None
        return Results(self.recipe.columns, getattr(self.tasklet, "output", None), rows, score)

    @cached_property
    def answers(self) -> KnownAnswers:
        answers = KnownAnswers(self.recipe.expect)
        for row in self.rows():
            answers.read(row.cells)
        return answers

    def _score(self, cells: Mapping[str, object], run: RunSummary) -> str | None:
        known = self.answers.read(cells)
        misses = self.answers.find_misses(known, run)
        if not known or misses is None:
            return None
        return Wrong("; ".join(map(str, misses))) if misses else "right"

    def summary(self) -> BatchSummary:
        counts: Counter[str] = Counter()
        states: set[str] = set()
        gate = None
        actions: ActionCounts | None = ActionCounts()
        for row in self.rows():
            counts[row.status] += 1
            if row.begun:
                actions = add_counts(actions, row.begun.actions)
            if row.begun and row.begun.failed_gate:
                gate = row.begun.gate
            if row.begun or not row.can_run:
                states.add(row.status)
            elif self.recipe.used_up or not self._is_in_limit(row) or not self.is_chosen(row):
                states.add("limit")
            else:
                states.add("cancelled" if self.stored.is_cancelled() else "interrupted")
        if self.stored.database.is_held(self.id):
            states.add("running")
        status: Status = next((name for name in _BY_URGENCY if name in states), "complete")
        file_name = PurePath(self.recipe.source).name
        usage = Usage()
        total_actions: ActionCounts | None = ActionCounts()
        for run in self.stored.all_runs():
            usage += run.usage
            total_actions = add_counts(total_actions, run.total_actions)
        return BatchSummary(
            run_id=self.id,
            tasklet=self.tasklet.name,
            generator=self.recipe.read_config().generator or "",
            started=self.stored.created(),
            status=status,
            reason=None if status == "complete" else format_counts(counts),
            steps=usage.steps,
            usage=usage,
            actions=actions,
            total_actions=total_actions,
            goal=f"{counts['complete']}/{counts.total()} rows of {file_name}",
            gate=gate,
            source=self.recipe.source,
            output=self.recipe.output,
            round=self.recipe.round,
            rows=counts.total(),
            counts=dict(counts.most_common()),
        )

    def cancel(self) -> BatchSummary:
        """Stops the batch in whatever process has it, and ends its queued and paused rows."""
        from graph_nerve.runs.queue.follow import cancel_all

        self.stored.set_cancelled(True)
        deadline = time.monotonic() + _CANCEL_SECONDS
        while time.monotonic() < deadline:  # Its holder sees the request, and begins no more rows.
            with suppress(RunIsHeld), self.hold():
                break
        cancel_all(self.stored.open_runs())
        return self.summary()

    def cancel_replaced(self) -> int:
        """Ends the waiting runs that no row has any more, so that no row acts twice."""
        from graph_nerve.runs.queue.follow import cancel_all

        return len(cancel_all(self.stored.open_runs(only_replaced=True)))

    def remove(self) -> None:
        """Deletes the batch with the runs of all its rounds."""
        store = Store(self.stored.database)
        with self.hold():
            for stored in self.stored.open_runs():
                if stored.summary().status in UNDER_WAY:
                    raise RunIsHeld(stored.id)
            for run in self.stored.all_runs():
                store.remove(run.run_id)
            self.stored.remove()


def format_counts(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} {status}" for status, count in Counter(counts).most_common())


def list_entries(
    store: Store, statuses: Collection[str] = (), tasklet: str | None = None
) -> Iterator[RunSummary]:
    """Yields runs and batches, newest first. A batch stands for its rows, and matches as any do."""
    selection = Selection(tasklets=None if tasklet is None else [tasklet], in_batches=False)
    runs = (listed.run for listed in selection.list_runs(store.database, statuses))
    summaries = (Batch.open(stored).summary() for stored in list_batches(store.database, tasklet))
    batches = (
        batch for batch in summaries if not statuses or {batch.status, *batch.counts} & {*statuses}
    )
    return heapq.merge(runs, batches, key=lambda entry: entry.started, reverse=True)
