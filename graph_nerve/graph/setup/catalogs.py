"""An agent's catalogs: one for each set of values of the variables that start its servers.

A graph's input, an earlier stage or an item may set those, such as an MCP server's address.
"""

import threading
from collections.abc import Callable
from contextlib import ExitStack

from graph_nerve.actions.action import Catalog
from graph_nerve.context.branches import Branch
from graph_nerve.context.run import RunContext
from graph_nerve.core.variables import Variables
from graph_nerve.spec.references import look_up

Values = tuple[str | None, ...]
Update = Callable[[Catalog], Catalog]
"""Returns a catalog with the latest tools of its MCP servers."""
Build = Callable[[Variables, ExitStack], tuple[Catalog, Update]]


class Catalogs:
    """Builds an agent's catalog when first needed, and closes it when no longer used."""

    def __init__(self, run: RunContext, names: list[str], build: Build) -> None:
        self._run, self._names, self._build = run, names, build
        self._catalogs: dict[Values, Catalog] = {}
        self._updates: dict[Values, Update] = {}
        self._processes: dict[Values, ExitStack] = {}
        self._in_use: dict[Branch | None, Values] = {}
        self._building = threading.Lock()
        run.processes.callback(self._close_all_but, set())

    def get(self, variables: Variables, branch: Branch | None) -> Catalog:
        values = tuple(look_up(name, variables) for name in self._names)
        with self._building, self._run.masking_errors():
            if self._in_use.get(branch) != values:
                for finished in [user for user in self._in_use if user and user.is_over]:
                    del self._in_use[finished]
                self._in_use[branch] = values
            if values not in self._catalogs:
                # A compiled graph may be serving runs that we can't see.
                if not self._run.is_compiled:
                    self._close_all_but(set(self._in_use.values()))
                processes = self._processes.setdefault(values, ExitStack())
                self._catalogs[values], self._updates[values] = self._build(variables, processes)
            return self._catalogs[values]

    def update(self, variables: Variables) -> None:
        values = tuple(look_up(name, variables) for name in self._names)
        with self._building, self._run.masking_errors():
            if values in self._catalogs:
                self._catalogs[values] = self._updates[values](self._catalogs[values])

    def _close_all_but(self, kept: set[Values]) -> None:
        for values in self._processes.keys() - kept:
            self._catalogs.pop(values, None)
            self._updates.pop(values, None)
            self._processes.pop(values).close()
