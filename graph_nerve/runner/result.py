"""The run that the public functions return."""

from typing import Self

from graph_nerve.core.run import RunSummary
from graph_nerve.store.runs import open_store
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.views.html import run_html


class Run(RunSummary):
    """A run as it stood when it stopped. It has the fields that `--json` prints."""

    @classmethod
    def of(cls, summary: RunSummary) -> Self:
        return cls(**dict(summary))

    def _repr_html_(self) -> str:
        with open_store() as store:
            stored = StoredRun(store.database, self.run_id)
            return run_html(self, list(stored.events()), stored, expanded=False)
