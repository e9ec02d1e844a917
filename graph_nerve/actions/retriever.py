"""The documents of a tasklet or package, indexed when they are first needed."""

import time
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from graph_nerve.actions.credentials import holds_credentials
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.actions.workspace import Workspace
from graph_nerve.context.run import RunContext
from graph_nerve.core.variables import Variables
from graph_nerve.machine.paths import real_path
from graph_nerve.retrieval.passages import Passage
from graph_nerve.spec.references import fill
from graph_nerve.spec.tasklet import Toolbox

if TYPE_CHECKING:
    from graph_nerve.retrieval.index import Index

_QUIET_SECONDS = 10


@dataclass
class Retriever:
    """Searches the documents of one tasklet or package."""

    owner: Toolbox
    run: RunContext
    variables: Variables
    sandbox: Sandbox | None
    processes: ExitStack
    _last_report: float = field(default_factory=time.monotonic)

    def open(self, progress: Callable[[int, int], None]) -> "Index":
        """Brings the index up to date, and opens it."""
        from graph_nerve.retrieval.index import open_index

        rag, run, sandbox = self.owner.rag, self.run, self.sandbox
        assert rag
        source, working_folder = fill(rag.source_path, self.variables), run.config.working_folder
        from_outside = replace(self.variables, settings={}).values()
        if source in from_outside and "://" not in source:
            # A path that the user gave is relative to the working folder, not the tasklet's.
            source = str(real_path(working_folder, source))
        rag = rag.model_copy(update={"source_path": source})
        place = Workspace(working_folder, (self.owner.folder,), sandbox=sandbox)
        if sandbox:
            rag = rag.model_copy(update={"data_path": None})  # No action can reach the default.
            if "://" in source:
                sandbox.require_network(source)
        index = open_index(
            rag,
            self.owner.folder,
            run.settings.embedder,
            notify=run.warn,
            progress=progress,
            stop=run.stop,
            mask=run.mask,
            why_hidden=lambda path: None if "://" in source else _why_hidden(place, path),
        )
        self.processes.callback(index.close)
        return index

    @cached_property
    def index(self) -> "Index":
        return self.open(self._report_progress)

    def search(self, query: str, top_k: int | None) -> list[Passage]:
        assert self.owner.rag
        return self.index.search(query, top_k or self.owner.rag.top_k)

    def _report_progress(self, done: int, total: int) -> None:
        if time.monotonic() - self._last_report > _QUIET_SECONDS:
            self._last_report = time.monotonic()
            self.run.warn(f"still indexing, at {done:,} of {total:,} passages")


def _why_hidden(place: Workspace, path: Path) -> str | None:
    real = real_path(path)
    if why := place.why_hidden(real):
        return why
    if any(map(holds_credentials, {path, real})):
        return "named like a file of keys or passwords"
    return None


def format_passage(passage: Passage) -> str:
    return f"[{passage.source}]\n{passage.text}"
