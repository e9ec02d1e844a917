"""The run that the public functions return."""

from typing import Self

from graph_nerve.core.run import RunSummary, apply_event
from graph_nerve.runs.unstored import find_unstored
from graph_nerve.store.runs import open_store
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.views.html import run_html


class Run(RunSummary):
    """A run as it stood when it stopped. It has the fields that `--json` prints."""

    @classmethod
    def of(cls, summary: RunSummary) -> Self:
        return cls(**dict(summary))

    def _repr_html_(self) -> str:
        """Draws the run with only the events that led to this state, as it may have gone on."""
        with open_store() as store:
            stored = StoredRun(store.database, self.run_id)
            history = list(stored.events())
            replayed = RunSummary()
            length = len(history)
            for count, event in enumerate(history, 1):
                apply_event(replayed, event)
                if vars(replayed) == vars(self):
                    length = count
            unstored = find_unstored(stored.config(), self.generator)
            is_outdated = length < len(history)
            return run_html(self, history[:length], stored, unstored, is_outdated=is_outdated)
