"""An agent: a tasklet as it takes part in one run, with its model, sandbox and actions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from langgraph.runtime import get_runtime

from graph_nerve.core.errors import Halt, UsageError
from graph_nerve.core.events import UserMessage
from graph_nerve.core.outcome import Call
from graph_nerve.core.state import State, usage_of
from graph_nerve.core.usage import Usage
from graph_nerve.core.variables import Variables
from graph_nerve.models.connect import GeneratorLike
from graph_nerve.models.model import Model
from graph_nerve.prompting.window import output_tokens, request_tokens
from graph_nerve.runtime.branches import Branch
from graph_nerve.runtime.context import RunContext
from graph_nerve.runtime.scope import Scope
from graph_nerve.spec.limits import Limits
from graph_nerve.spec.references import fill, fill_paths, resolve
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.system.stop import StopSignal
from graph_nerve.tools.action import Action, CallContext, Catalog
from graph_nerve.tools.sandbox import Sandbox
from graph_nerve.tools.workspace import Workspace


class MissingPrompt(UsageError):
    def __init__(self, tasklet: Tasklet) -> None:
        super().__init__(f"{tasklet.name} has no prompt: pass one with -P, or add 'prompt:' to it")


@dataclass(frozen=True)
class Agent:
    tasklet: Tasklet
    run: RunContext
    generator: GeneratorLike = ""
    model_options: Mapping[str, Any] = field(default_factory=dict)
    sandbox: Sandbox | None = None
    prompt: str | None = None
    """The task, if the graph's input brings none."""
    role: Literal["main", "stage", "sub-agent"] = "main"
    is_pinned: bool = False
    """Whether it named its own generator, which LangGraph's `context` then can't change."""
    briefing: Mapping[str, str] = field(default_factory=dict)
    """Sections of the system prompt that describe its surroundings, by heading."""
    catalog_for: Callable[[Variables, Branch | None], Catalog] = lambda variables, branch: {}

    @cached_property
    def limits(self) -> Limits:
        """Its own limits, which hold beside those of the run. Flags override a stage's."""
        limits = Limits() if self.role == "main" else self.tasklet.limits
        return limits.override(self.run.settings) if self.role == "stage" else limits

    @property
    def stop(self) -> StopSignal:
        return self.run.stop_in(Scope.current())

    def model(self) -> Model:
        """Returns its model, or the one that LangGraph's `context` names, as Studio's does."""
        chosen = None if self.is_pinned else getattr(get_runtime().context, "generator", None)
        return self.run.models.get(chosen or self.generator, self.stop)

    def variables(self, state: State) -> Variables:
        return self.run.variables_in(state, Scope.current())

    def actions(self, state: State, *, hidden: bool = False) -> Catalog:
        catalog = self.catalog_for(self.variables(state), Scope.current().branch)
        return {name: one for name, one in catalog.items() if hidden or not one.hidden}

    def is_chat(self, state: State) -> bool:
        is_stored_chat = self.role == "main" and self.run.config.is_chat
        return is_stored_chat or state["progress"].get("is_chat", False)

    def unread_messages(self, state: State) -> list[UserMessage]:
        return self.run.messages[state.get("turn", 0) :] if self.role == "main" else []

    def task(self, state: State) -> str:
        prompt = state.get("prompt") or self.prompt
        return str(self.run.mask(fill_task(self.tasklet, prompt, self.variables(state))))

    def call_context(self, state: State, call: Call, action: Action | None) -> CallContext:
        """Returns the context for one call. Raises `Halt` if the run's time is up."""
        run, tasklet, variables = self.run, self.tasklet, self.variables(state)
        own_spent = usage_of(state)
        spent = Scope.current().spent_by_run(own_spent)
        if reason := run.limits.check(Usage(seconds=spent.seconds)):
            raise Halt("limit", reason)
        left = min(run.limits.seconds_left(spent), self.limits.seconds_left(own_spent))
        workspace = Workspace(
            run.config.working_folder,
            (tasklet.folder,),
            fill_paths(tasklet.allow_paths, tasklet.folder, variables),
            run.named_paths(tasklet.allow_paths, tasklet.folder),
            tasklet.env,
            self.sandbox,
        )
        return CallContext(
            call=call,
            state=state,
            variables=replace(variables, constants=tasklet.constants),
            timeout=max(min((action and action.timeout) or tasklet.timeout, left), 0),
            output_tokens=output_tokens(state["model"]["context_window"]),
            request_tokens=request_tokens(state["model"]["context_window"]),
            workspace=workspace,
            stop=self.stop,
            log=run.log,
            mask=run.mask,
        )


def fill_task(tasklet: Tasklet, prompt: str | None, variables: Mapping[str, str]) -> str:
    """Returns the first goal. Raises if it, or a variable that the run will need, is missing."""
    values = resolve(tasklet.references(own_prompt=not prompt), variables)
    task = prompt or fill(tasklet.prompt or "", values).strip()
    if not task:
        raise MissingPrompt(tasklet)
    return task
