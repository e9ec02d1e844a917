"""A tasklet with its actions and its generator: what the three nodes work from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from langgraph.runtime import get_runtime

from graph_nerve.core.errors import Halt, UsageError
from graph_nerve.core.settings import Settings
from graph_nerve.core.state import State
from graph_nerve.core.usage import Budget, Usage
from graph_nerve.graph.session import Scope, Session, budget_of
from graph_nerve.models.connect import GeneratorLike
from graph_nerve.prompting.window import output_budget, request_budget
from graph_nerve.spec.definition import Limits
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.variables import fill, paths_of, resolve
from graph_nerve.tools.action import Action, Catalog, Context
from graph_nerve.tools.sandbox import Sandbox
from graph_nerve.tools.workspace import Workspace


class MissingPrompt(UsageError):
    def __init__(self, tasklet: Tasklet) -> None:
        super().__init__(f"{tasklet.name} has no prompt: pass one with -P, or add 'prompt:' to it")


@dataclass(frozen=True)
class Agent:
    tasklet: Tasklet
    catalog_for: Callable[[Mapping[str, str]], Catalog]
    generator: GeneratorLike
    session: Session
    prompt: str | None = None
    role: Literal["main", "stage", "sub-agent"] = "main"
    pinned: bool = False
    """It named its generator, which the graph's configuration then doesn't change."""
    model_options: Mapping[str, Any] = field(default_factory=dict)
    sandbox: Sandbox | None = None

    def actions(self, state: State, *, hidden: bool = False) -> Catalog:
        catalog = self.catalog_for(self.values(state))
        return {name: one for name, one in catalog.items() if hidden or not one.hidden}

    def values(self, state: State) -> dict[str, str]:
        session = self.session
        stored = session.unmasked(state, Scope.current())
        return {**session.variables, **stored, **session.of_this_machine, **session.secrets}

    def task(self, state: State) -> str:
        prompt = state.get("prompt") or self.prompt
        return str(self.session.mask(task_of(self.tasklet, prompt, self.values(state))))

    @property
    def own_budget(self) -> Budget:
        """A stage's or sub-agent's limits, under those of the run. Flags lift a stage's."""
        limits = Limits() if self.role == "main" else self.tasklet.limits
        flags = self.session.settings if self.role == "stage" else Settings()
        return budget_of(limits, flags, default_steps=0)

    def context(self, state: State, action: Action | None) -> Context:
        session, tasklet, values = self.session, self.tasklet, self.values(state)
        spent = Scope.current().spent + usage_of(state)
        if reason := session.budget.exceeded(Usage(seconds=spent.seconds)):
            raise Halt("limit", reason)
        left = min(
            session.budget.seconds_left(spent), self.own_budget.seconds_left(usage_of(state))
        )
        workspace = Workspace(
            session.working_folder,
            (tasklet.folder,),
            paths_of(tasklet.allow_paths, tasklet.folder, values),
            session.named_paths(tasklet.allow_paths, tasklet.folder),
            tasklet.env,
            self.sandbox,
        )
        return Context(
            state=state,
            variables=tasklet.constants | values,
            given={**tasklet.constants, **session.variables, **session.secrets},
            timeout=max(min((action and action.timeout) or tasklet.timeout, left), 0),
            output_tokens=output_budget(state["model"]["context_window"]),
            request_tokens=request_budget(state["model"]["context_window"]),
            workspace=workspace,
            stop=session.stop,
            record=session.record,
        )


def task_of(tasklet: Tasklet, prompt: str | None, variables: Mapping[str, str]) -> str:
    """The first goal. Raises if it, or a variable that the run will need, is missing."""
    values = resolve(tasklet.references(own_prompt=not prompt), variables)
    task = prompt or fill(tasklet.prompt or "", values).strip()
    if not task:
        raise MissingPrompt(tasklet)
    return task


def current_generator(own: GeneratorLike, pinned: bool) -> GeneratorLike:
    """The graph's configuration may name another, as Studio's does."""
    return (None if pinned else getattr(get_runtime().context, "generator", None)) or own


def usage_of(state: State) -> Usage:
    return Usage(**state.get("usage", {}))
