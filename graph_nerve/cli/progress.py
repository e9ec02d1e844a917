"""How far a batch has come."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from graph_nerve.cli.printing import print_err
from graph_nerve.core.run import RunSummary
from graph_nerve.core.text import shorten
from graph_nerve.runs.batch.local import is_unfinished
from graph_nerve.runs.batch.source import Row


class BatchProgress:
    """Draws a bar in a terminal, and names the rows that did not complete. A log gets every row."""

    def __init__(self, rows: Iterable[Row]) -> None:
        self.total = self.finished_before = self._done = self._failed = self._unpriced = 0
        self._cost = 0.0
        columns = BarColumn(), TextColumn("{task.description},"), TimeRemainingColumn(), "left"
        # A row may take minutes, and the default period would then hold too few to tell a speed.
        self._bar = Progress(
            *columns, console=Console(stderr=True), transient=True, speed_estimate_period=3600
        )
        for row in rows:
            self.total += 1
            self._charge(row.run, 1)
            if not is_unfinished(row):
                self._count(row.run)
                self.finished_before += not row.problem
            if row.problem:
                print_err(f"failed: {row.run.reason}")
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
            which = f"{row.place} ({run.run_id}) " if run.run_id else ""  # Else the reason says.
            said = f"{which}{run.status}{reason}"
            print_err(f"[{self._done}/{self.total}] {said}")

    def _count(self, run: RunSummary) -> None:
        self._done += 1
        self._failed += run.status not in ("complete", "paused", "interrupted")

    def _charge(self, run: RunSummary, sign: int) -> None:
        self._cost += sign * (run.usage.cost or 0)
        self._unpriced += sign * (run.usage.cost is None)

    def _describe(self) -> str:
        cost = f"${abs(self._cost):.{2 if self._cost >= 1 else 4}f}"
        if self._unpriced:
            cost = f"over {cost}" if self._cost else "cost unknown"
        return f"{self._done}/{self.total} done, {self._failed} failed, {cost}"
