"""The documents of a tasklet or package, indexed when they are first needed."""

import time
from collections.abc import Callable, Collection
from functools import cached_property
from typing import TYPE_CHECKING

from graph_nerve.core.paths import real_path
from graph_nerve.retrieval.passage import Passage
from graph_nerve.spec.tasklet import Toolbox
from graph_nerve.spec.variables import fill
from graph_nerve.tools.supplies import Supplies
from graph_nerve.tools.workspace import Workspace

if TYPE_CHECKING:
    from graph_nerve.retrieval.index import Index

_QUIET_SECONDS = 10


class Library:
    def __init__(self, owner: Toolbox, supplies: Supplies, given: Collection[str]) -> None:
        """`given` are the values that came from outside the tasklet."""
        self._given = given
        self._owner, self._supplies = owner, supplies
        self._told = time.monotonic()

    def open(self, progress: Callable[[int, int], None]) -> "Index":
        from graph_nerve.retrieval.index import open_index

        rag, supplies = self._owner.rag, self._supplies
        assert rag
        source = fill(rag.source_path, supplies.variables)
        if source in self._given and "://" not in source:
            source = str(real_path(supplies.working_folder, source))  # As the user meant it.
        rag = rag.model_copy(update={"source_path": source})
        place = Workspace(supplies.working_folder, (self._owner.folder,), sandbox=supplies.sandbox)
        if supplies.sandbox:
            rag = rag.model_copy(update={"data_path": None})  # Where no action can reach it.
            if "://" in source:
                supplies.sandbox.require_network(source)
        index = open_index(
            rag,
            self._owner.folder,
            supplies.embedder,
            notify=supplies.notify,
            progress=progress,
            stop=supplies.stop,
            mask=supplies.mask,
            why_hidden=lambda path: None if "://" in source else place.why_hidden(real_path(path)),
        )
        supplies.processes.callback(index.close)
        return index

    @cached_property
    def index(self) -> "Index":
        return self.open(self._tell)

    def search(self, query: str, top_k: int | None) -> list[Passage]:
        assert self._owner.rag
        return self.index.search(query, top_k or self._owner.rag.top_k)

    def _tell(self, done: int, total: int) -> None:
        if time.monotonic() - self._told > _QUIET_SECONDS:
            self._told = time.monotonic()
            self._supplies.notify(f"still indexing, at {done:,} of {total:,} passages")


def cited(passage: Passage) -> str:
    return f"[{passage.source}]\n{passage.text}"
