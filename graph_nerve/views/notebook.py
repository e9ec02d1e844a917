"""The view of a run in progress, redrawn in place."""

import time
from collections.abc import Callable, Iterable
from typing import Any

from graph_nerve.core import events
from graph_nerve.core.run import RunSummary, apply_event, summarise
from graph_nerve.machine.run_log import RunLog
from graph_nerve.views.event_lines import StreamTail
from graph_nerve.views.html import run_html
from graph_nerve.views.summaries import Unstored, suggest_python

# Jupyter drops output that comes too fast, so redraws are limited by a token bucket.
_BURST = 30
_PER_SECOND = 5


class NotebookView:
    """Shows a run's events in a notebook's cell."""

    def __init__(
        self, read_events: Callable[[], Iterable[events.Event]], files: RunLog, unstored: Unstored
    ) -> None:
        self._unstored = unstored
        self._read_events = read_events
        self._files = files
        self._run = RunSummary()
        self._history: list[events.Event] = []
        self._handle: Any = None
        self._tail = StreamTail()
        self._allowance = float(_BURST)
        self._checked = time.monotonic()

    def __call__(self, event: events.Event) -> None:
        self._tail.add(event)
        if not isinstance(event, events.Delta):
            self._record(event)
        self._draw_if_allowed(event)

    def _record(self, event: events.Event) -> None:
        if self._history:
            self._history.append(event)
            apply_event(self._run, event)
        else:  # A resumed or forked run has earlier events. The stored ones include this one.
            self._history = list(self._read_events())
            self._run = summarise(self._history)

    def _draw_if_allowed(self, event: events.Event) -> None:
        now = time.monotonic()
        self._allowance = min(self._allowance + (now - self._checked) * _PER_SECOND, _BURST)
        self._checked = now
        # Streamed text may use only half of the bucket, so that events can still be drawn.
        needed = _BURST / 2 if isinstance(event, events.Delta) else 1
        if self._allowance >= needed or self._run.status != "running":
            self._allowance -= 1
            self._draw()

    def _draw(self) -> None:
        from IPython.core.getipython import get_ipython
        from IPython.display import display

        html = run_html(self._run, self._history, self._files, self._unstored, tail=self._tail.text)
        bundle = {"text/html": html, "text/plain": f"run {self._run.run_id}: {self._run.status}"}
        if self._handle:
            self._handle.update(bundle, raw=True)
        else:
            self._handle = display(bundle, raw=True, display_id=True)
            shell = get_ipython()
            if shell:
                self._erase_if_repeated(shell.events)

    def _erase_if_repeated(self, hooks: Any) -> None:
        """Erases this view if the cell's value is the same run, which Jupyter has then drawn."""

        def after_cell(cell: Any) -> None:
            hooks.unregister("post_run_cell", after_cell)
            value = cell and cell.result
            if isinstance(value, RunSummary) and value.run_id == self._run.run_id:
                self._handle.update({"text/plain": ""}, raw=True)

        hooks.register("post_run_cell", after_cell)


def shorten_traceback(interrupt: KeyboardInterrupt, run: RunSummary, unstored: Unstored) -> None:
    """Has IPython show how to go on, in place of the traceback."""
    lines = [f"KeyboardInterrupt: the run is stored. To go on: {suggest_python(run, unstored)}"]
    if unstored.note:
        lines.append(unstored.note)
    vars(interrupt)["_render_traceback_"] = lines.copy
