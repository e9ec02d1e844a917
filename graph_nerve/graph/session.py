"""What all the graphs of one run share, and none of it can be stored in state."""

import os
import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

from langgraph.config import get_config

from graph_nerve.core.clock import Stop
from graph_nerve.core.errors import GraphNerveError
from graph_nerve.core.events import Delta, Event
from graph_nerve.core.paths import expanded
from graph_nerve.core.record import Record, Unstored
from graph_nerve.core.secrets import Marks
from graph_nerve.core.settings import Settings
from graph_nerve.core.state import State
from graph_nerve.core.usage import Budget, Usage
from graph_nerve.graph.masking import E, masked_event
from graph_nerve.models.connect import GeneratorLike, connect
from graph_nerve.models.keys import mask_for
from graph_nerve.models.model import Model
from graph_nerve.spec.definition import Limits
from graph_nerve.spec.namespaces import APPEND_TARGET
from graph_nerve.spec.variables import fillable, of_this_machine, paths_of

SCOPE = "graph_nerve_scope"


@dataclass(frozen=True)
class Scope:
    """Where a graph sits in its run. A parent hands this down through the config."""

    names: tuple[str, ...] = ()
    key: str = ""
    spent: Usage = field(default_factory=Usage)
    """What the run had spent when this graph began."""
    marks: Mapping[str, Marks] = field(default_factory=dict)
    """Those of the variables that it began with. They are no input, which a caller could forge."""

    @staticmethod
    def current() -> "Scope":
        scope: Scope = get_config()["configurable"].get(SCOPE) or Scope()
        return scope

    def stamp(self, step: int) -> dict[str, Any]:
        return {"scope": list(self.names), "step": step}


@dataclass(frozen=True)
class Inputs:
    """A run's variables, and where it was started."""

    variables: Mapping[str, str] = field(default_factory=dict)
    secrets: Mapping[str, str] = field(default_factory=dict)
    user_set: Collection[str] = ()
    """The names that came from `-D`, not from the environment."""
    working_folder: Path = field(default_factory=Path.cwd)
    has_marks: bool = True
    """False for a run of format 002, whose older variables have none."""


class Session:
    def __init__(
        self,
        settings: Settings,
        limits: Limits,
        inputs: Inputs,
        *,
        run_id: str = "",
        record: Record | None = None,
        listener: Callable[[Event], object] = lambda event: None,
        on_delta: Callable[[Delta], object] | None = None,
        stop: Stop | None = None,
    ) -> None:
        self.settings, self.run_id, self.working_folder = settings, run_id, inputs.working_folder
        self.variables, self.secrets = dict(inputs.variables), inputs.secrets
        self.user_set = {n: value for n, value in self.variables.items() if n in inputs.user_set}
        local = of_this_machine(inputs.working_folder).keys() & self.variables.keys()
        self.of_this_machine = {name: self.variables[name] for name in local}
        """These beat the state's, which may have been written on another worker."""
        self.user_paths = _paths_in(self.user_set, inputs.working_folder)
        self.processes = ExitStack()
        self.pause_at: int | None = None
        """The run pauses once it has taken this many steps."""
        self.budget = budget_of(limits, settings)
        self.resumable = record is not None
        self.record = record or Unstored()
        self.stop = stop or Stop()
        self.mask = mask_for(inputs.secrets)
        self.last_requests: dict[str, Any] = {}
        self.on_delta = on_delta
        self._listener, self._has_marks = listener, inputs.has_marks
        self._models: dict[object, Model] = {}
        self._connecting = threading.Lock()

    def emit(self, event: E) -> E:
        """Masks the event, stores it and shows it. Only what it gives back may go into state."""
        event.run_id = self.run_id
        masked: Any = masked_event(event, self.mask)
        if isinstance(masked, Delta):
            if self.on_delta:
                self.on_delta(masked)
        elif self.record.add(masked):
            self._listener(masked)
        return cast(E, masked)

    def unmasked(self, state: State, scope: Scope) -> dict[str, str]:
        """The state's variables, with a secret wherever we masked one, and nowhere else."""
        marks = {**scope.marks, **state.get("marks", {})}
        absent: Marks | None = {} if self._has_marks else None
        variables = state.get("variables", {}).items()
        return {name: self.mask.unmasked(text, marks.get(name, absent)) for name, text in variables}

    def named_paths(self, allow_paths: Iterable[str], folder: Path) -> list[Path]:
        """What `-D` and `allow_paths` name, without any path that a model had a say in."""
        values = {**self.variables, **self.secrets}
        return [*self.user_paths, *paths_of(fillable(allow_paths, values), folder, values)]

    def model(self, generator: GeneratorLike) -> Model:
        if isinstance(generator, Model):
            return generator
        identity = generator if isinstance(generator, str) else id(generator)
        with self._connecting:
            if identity not in self._models:
                self._models[identity] = connect(generator, self.settings)
            return self._models[identity]

    @contextmanager
    def masking_errors(self) -> Iterator[None]:
        """For errors that quote a server or a Python tool."""
        try:
            yield
        except GraphNerveError as error:
            error.args = (self.mask(str(error)),)
            raise

    def close(self) -> None:
        self.processes.close()


def _paths_in(variables: Mapping[str, str], folder: Path) -> list[Path]:
    """The files and folders that the user named, which the tasklet may therefore use."""
    named = {
        n: folder / expanded(text) for n, text in variables.items() if text and "\0" not in text
    }
    # Unlike Path.exists, this doesn't raise on a long text that is no path at all.
    return [p for n, p in named.items() if n == APPEND_TARGET or os.path.exists(p)]  # noqa: PTH110


def budget_of(limits: Limits, settings: Settings, default_steps: int = 100) -> Budget:
    """A flag beats the tasklet."""
    steps = default_steps if limits.steps is None else limits.steps
    return Budget(
        steps=steps if settings.max_iterations is None else settings.max_iterations,
        tokens=limits.tokens if settings.max_tokens is None else settings.max_tokens,
        seconds=limits.time if settings.max_time is None else settings.max_time,
        cost=limits.cost if settings.max_cost is None else settings.max_cost,
    )
