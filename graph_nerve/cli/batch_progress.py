"""How far a batch has come, on stderr."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from graph_nerve.cli.printing import print_err
from graph_nerve.core.run import RunSummary
from graph_nerve.core.text import shorten
from graph_nerve.runs.batch.batch import Batch
from graph_nerve.runs.batch.row import Row


class BatchProgress:
    """Draws a bar in a terminal, and names the rows that did not complete. A log gets every row."""

    def __init__(self, batch: Batch) -> None:
        self.total = 0
        self.new = 0
        self.stopped = 0
        self.finished_before = 0
        self.last_finished = 0.0
        """When the latest of the rows that were finished before began."""
        self._done = 0
        self._failed = 0
        self._unpriced = 0
        self._cost = 0.0
        columns = BarColumn(), TextColumn("{task.description},"), TimeRemainingColumn(), "left"
        # A row may take minutes, and the default period would then hold too few to tell a speed.
        self._bar = Progress(
            *columns, console=Console(stderr=True), transient=True, speed_estimate_period=3600
        )
        for row in batch.rows_in_limit():
            if row.skipped or not batch.is_chosen(row):
                continue
            self.total += 1
            if row.begun:
                self._charge(row.begun, 1)
            if row.problem:
                self._count(row.run)
            elif not row.begun:
                self.new += 1
            elif row.is_unfinished:
                self.stopped += 1
            else:
                self._count(row.begun)
                self.finished_before += 1
                self.last_finished = max(self.last_finished, row.begun.started)
        self._task = self._bar.add_task(self._describe(), total=self.total, completed=self._done)

    @contextmanager
    def show(self) -> Iterator[None]:
        with self._bar if sys.stderr.isatty() else nullcontext():
            yield

    def report(self, before: RunSummary, row: Row) -> None:
        run = row.run
        self._charge(before, -1)
        self._charge(run, 1)
        self._count(run)
        self._bar.update(self._task, advance=1, description=self._describe())
        if run.reason or not sys.stderr.isatty():
            reason = f": {shorten(' '.join(run.reason.split()), 200)}" if run.reason else ""
            # A row with no run is named by its reason.
            which = f"{row.place} ({run.run_id}) " if run.run_id else ""
            print_err(f"[{self._done}/{self.total}] {which}{run.status}{reason}")

    def _count(self, run: RunSummary) -> None:
        self._done += 1
        if run.status not in ("complete", "paused", "interrupted"):
            self._failed += 1

    def _charge(self, run: RunSummary, sign: int) -> None:
        """Adds the run's cost to the total, or with a `sign` of -1 takes it off."""
        if run.usage.cost is None:
            self._unpriced += sign
        else:
            self._cost += sign * run.usage.cost

    def _describe(self) -> str:
        decimals = 2 if self._cost >= 1 else 4
        cost = f"${abs(self._cost):.{decimals}f}"
        if self._unpriced:
            cost = f"over {cost}" if self._cost else "cost unknown"
        return f"{self._done}/{self.total} done, {self._failed} failed, {cost}"
