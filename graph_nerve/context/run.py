"""The context of a run in progress: what its graphs share, and what can't be stored in state."""

import asyncio
import copy
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, cast

from graph_nerve.context.branches import Branch, Budget
from graph_nerve.context.config import RunConfig
from graph_nerve.context.jobs import Jobs
from graph_nerve.context.journal import Journal
from graph_nerve.context.masking import E, mask_event
from graph_nerve.context.shared import SharedBudget
from graph_nerve.core.errors import GraphNerveError
from graph_nerve.core.events import Delta, Event, Notice, Spending
from graph_nerve.core.outcome import Verdict
from graph_nerve.core.state import State
from graph_nerve.core.usage import Usage
from graph_nerve.core.variables import Variables
from graph_nerve.machine.paths import expand_user, name_for_folder
from graph_nerve.machine.run_log import InMemoryLog, RunLog
from graph_nerve.machine.stop import StopSignal
from graph_nerve.models.connect import GeneratorLike, ModelPool
from graph_nerve.spec.limits import Limits, RowLimits
from graph_nerve.spec.namespaces import APPEND_TARGET
from graph_nerve.spec.references import fill_paths, fillable, machine_variables
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.workflow import Workflow

DEFAULT_STEP_LIMIT = 100


class RunContext:
    """One run: its configuration, secrets, models and processes, and what it has spent."""

    def __init__(
        self,
        config: RunConfig,
        secrets: Mapping[str, str],
        *,
        generator: GeneratorLike = "",
        judge: GeneratorLike | None = None,
        run_id: str = "",
        log: RunLog | None = None,
        on_event: Callable[[Event], object] | None = None,
        on_delta: Callable[[Delta], object] | None = None,
        stop: StopSignal | None = None,
        models: ModelPool | None = None,
        shared_budget: SharedBudget | None = None,
    ) -> None:
        """Without a `run_id` the run is not stored, as for a graph from `compile`."""
        self.id = run_id
        self.config = config
        self.settings = config.settings
        self.generator, self.judge = generator, judge
        self._limits = config.tasklet.limits.override(config.settings, DEFAULT_STEP_LIMIT)
        self.shared_budget = shared_budget
        if shared_budget:
            self._limits = RowLimits.model_construct(**dict(self._limits))
        is_set = config.tasklet.limits.steps is not None or self.settings.max_iterations is not None
        self.default_steps = 0 if is_set else DEFAULT_STEP_LIMIT
        """What each stage and item may take, if nobody has set a step limit."""
        inputs = config.variables
        local = machine_variables(config.working_folder)
        machine = {name: inputs[name] for name in local if name in inputs}
        passed = config.tasklet.passed if isinstance(config.tasklet, Workflow) else ()
        foreign = frozenset([*config.caller_set, *passed])
        keys = config.run_keys(generator, judge)
        self.variables = Variables(
            inputs=inputs, machine=machine, secrets=secrets, foreign=foreign, withheld=keys
        )
        self.user_set = {name: text for name, text in inputs.items() if name in config.user_set}
        self.mask = config.mask(secrets, generator, judge)
        self.is_compiled = not run_id
        """Whether it belongs to a graph from `compile`, which has no store and no driver."""
        self.log = log or InMemoryLog()
        self.on_event = on_event or (lambda event: None)
        self.on_delta = on_delta
        self.stop = stop or StopSignal()
        self.models = models or ModelPool(config.settings)
        self.processes = ExitStack()
        """The servers and Python workers that end with the run."""
        self.jobs = Jobs()
        self.processes.callback(self.jobs.close)
        self.journal = Journal()
        self.waiting_states: dict[str, State] = {}
        """By scope, the state of each stage or sub-agent that waits for a person's answer."""
        self.pause_at: int | None = None
        """The run pauses once it has taken this many steps."""
        self._user_paths = _paths_in(self.user_set, config.working_folder)
        self._begin(Usage(), None, None)

    def _begin(self, spent: Usage, context: Any, loop: asyncio.AbstractEventLoop | None) -> None:
        """Sets all that changes during a run, which two runs must never share."""
        self.budget = Budget(spent)
        self.callers_context = context
        self.callers_loop = loop
        self.repairs: dict[str, list[str]] = {}
        """For each model, what it has refused in this run."""
        self.outages: set[str] = set()
        """The generators that this run has given up on, for a fallback."""
        self.verdicts: dict[tuple[str, str], Verdict] = {}
        """The answers to a stored run's approvals, by key and command, until each is used."""
        self.denials: dict[str, Verdict] = {}
        """The denials of calls that have no outcome yet, by key."""
        self.item_counts: dict[str, int] = {}
        """How many items each stage has."""
        self.last_requests: dict[tuple[str, ...], Any] = {}
        """The latest request in each branch and scope. The next is recorded as its difference."""
        self._emitting = threading.RLock()  # A listener gets one event at a time.

    def for_invocation(
        self, spent: Usage, context: Any, loop: asyncio.AbstractEventLoop | None
    ) -> "RunContext":
        """Returns a context for one of the runs that a graph from `compile` serves."""
        run = copy.copy(self)
        run._begin(spent, context, loop)
        return run

    @property
    def limits(self) -> Limits:
        """The run's limits. With no step limit set, each item adds its own steps to the default."""
        more = self.default_steps * sum(self.item_counts.copy().values())
        if not more:
            return self._limits
        return self._limits.model_copy(update={"steps": self.default_steps + more})

    def emit(self, event: E, branch: Branch | None = None, *, flush: bool = False) -> E:
        """Masks the event, stores it and shows it. Only the returned copy may go into state."""
        event.run_id = self.id
        masked: Any = mask_event(event, self.mask)
        if isinstance(masked, Delta):
            if self.on_delta:
                self.on_delta(masked)
            return cast(E, masked)
        with self._emitting:
            if isinstance(masked, Spending):
                masked.overlap = self.budget.charge(masked.usage, branch)
                if self.shared_budget:
                    self.shared_budget.charge(masked.usage)
            if self.log.add(masked, flush=flush):
                self.on_event(masked)
        return cast(E, masked)

    def store_ahead(self, event: Event) -> Callable[[], None]:
        """Stores an event ahead of its effect, and returns the function that shows it.

        So no listener is called while the caller holds a lock.
        """
        event.run_id = self.id
        masked = mask_event(event, self.mask)
        self.log.add(masked, flush=True)

        def show() -> None:
            with self._emitting:
                self.on_event(masked)

        return show

    def warn(self, text: str) -> None:
        self.emit(Notice(text=text))

    def memory_store_of(self, tasklet: Tasklet) -> str | None:
        if not self.config.uses_memory_store:
            return None
        if tasklet.memory_store and tasklet.memory_scope == "folder":
            folder = self.config.submitted_from or self.config.working_folder
            return name_for_folder(tasklet.memory_store, folder)
        return tasklet.memory_store

    def named_paths(self, allow_paths: Iterable[str], folder: Path) -> list[Path]:
        """Returns the paths that `-D` and `allow_paths` name, but none that a model could set."""
        variables = self.variables
        return [*self._user_paths, *fill_paths(fillable(allow_paths, variables), folder, variables)]

    def skill_folders(self, tasklet: Tasklet) -> list[Path]:
        """Returns the folders of skills. One from `-D` may be relative to the working folder."""
        beside_tasklet = fill_paths(tasklet.skills, tasklet.folder, self.variables)
        beside_user = fill_paths(tasklet.skills, self.config.working_folder, self.variables)
        folders = []
        for tasklets_path, users_path in zip(beside_tasklet, beside_user, strict=True):
            if users_path in self._user_paths and not os.path.exists(tasklets_path):  # noqa: PTH110
                folders.append(users_path)
            else:
                folders.append(tasklets_path)
        return folders

    @contextmanager
    def masking_errors(self) -> Iterator[None]:
        """Masks the errors raised inside, which may quote a server or a Python file."""
        try:
            yield
        except GraphNerveError as error:
            error.args = (self.mask(str(error)),)
            raise

    def close(self) -> None:
        self.processes.close()


def _paths_in(variables: Mapping[str, str], folder: Path) -> list[Path]:
    """Returns the files and folders that the user named, which the tasklet may therefore use."""
    paths = []
    for name, text in variables.items():
        if not text or "\0" in text:
            continue
        path = folder / expand_user(text)
        # Unlike Path.exists, this doesn't raise on a long text that is no path at all.
        if name == APPEND_TARGET or os.path.exists(path):  # noqa: PTH110
            paths.append(path)
    return paths
