"""An agent: a tasklet with its model, sandbox and actions. It is the graph's `Runtime.context`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from graph_nerve.actions.action import Action, CallContext, Catalog
from graph_nerve.actions.builtin.output import read_output
from graph_nerve.actions.builtin.task import takes_last_text, task_complete, task_impossible
from graph_nerve.actions.hooks import BoundHook
from graph_nerve.actions.mcp.search import add_find_tools, mcp_tools
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.actions.task_schemas import require_schema
from graph_nerve.actions.workspace import Workspace
from graph_nerve.context.branches import Branch
from graph_nerve.context.journal import Interlude
from graph_nerve.context.run import RunContext
from graph_nerve.context.scope import Scope
from graph_nerve.core.errors import Halt, UsageError
from graph_nerve.core.keys import CallKey
from graph_nerve.core.outcome import Call
from graph_nerve.core.state import State
from graph_nerve.core.usage import Usage
from graph_nerve.core.variables import Variables
from graph_nerve.models.connect import GeneratorLike
from graph_nerve.models.model import Model
from graph_nerve.spec.hosts import fill_hosts
from graph_nerve.spec.limits import Limits
from graph_nerve.spec.references import fill, fill_paths, resolve
from graph_nerve.spec.tasklet import Tasklet


class MissingPrompt(UsageError):
    """Neither the tasklet nor its caller has given a task."""

    def __init__(self, tasklet: Tasklet) -> None:
        super().__init__(f"{tasklet.name} has no prompt: pass one with -P, or add 'prompt:' to it")


@dataclass(frozen=True)
class Agent:
    """A tasklet that is ready to run. Only its `scope` differs from one use of it to the next."""

    tasklet: Tasklet
    scope: Scope
    generator: GeneratorLike = ""
    model_options: Mapping[str, Any] = field(default_factory=dict)
    sandbox: Sandbox | None = None
    prompt: str | None = None
    """The task, if the graph's input brings none."""
    role: Literal["main", "stage", "sub-agent"] = "main"
    is_pinned: bool = False
    """Whether it named its own generator, which LangGraph's `context` then can't change."""
    fallback: tuple[str, ...] = ()
    """The generators to go on with when its own is down."""
    briefing: Mapping[str, str] = field(default_factory=dict)
    """Sections of the system prompt that describe its surroundings, by heading."""
    hooks: tuple[BoundHook, ...] = ()
    """The operator's, those of the tasklets around it, and its own."""
    catalog_for: Callable[[Variables, Branch | None], Catalog] = lambda variables, branch: {}
    update_catalog: Callable[[Variables], None] = lambda variables: None

    def __post_init__(self) -> None:
        fill_hosts(self.tasklet.allow_hosts, self.run.variables)  # A bad entry stops the run now.

    def at(self, scope: Scope) -> "Agent":
        return replace(self, scope=scope)

    @property
    def run(self) -> RunContext:
        return self.scope.run

    def listen_before(self, key: str) -> None:
        """Takes a message that the user has sent. Only the main agent hears the user."""
        if self.role == "main":
            self.run.journal.listen_before(key)

    def interlude_before(self, key: str) -> Interlude | None:
        """Returns what a person did before the step or call `key`, if it is not applied yet."""
        return self.run.journal.interlude_before(key) if self.role == "main" else None

    def has_new_message(self) -> bool:
        return self.role == "main" and self.run.journal.has_message()

    @cached_property
    def limits(self) -> Limits:
        """Its own limits, which hold beside those of the run. Flags override a stage's."""
        if self.role == "stage":
            return self.tasklet.limits.override(self.run.settings, self.run.default_steps)
        return Limits() if self.role == "main" else self.tasklet.limits

    @property
    def first_generator(self) -> GeneratorLike:
        """Its generator, or the one that LangGraph's `context` names, as Studio's does."""
        if self.is_pinned:
            return self.generator
        context = self.run.callers_context
        fields = context if isinstance(context, Mapping) else getattr(context, "__dict__", {})
        return fields.get("generator") or self.generator

    def model(self) -> Model:
        model = self.run.models.get(self.first_generator, self.scope.stop)
        repairs = self.run.repairs.get(model.name)
        return model.with_repairs(repairs) if repairs else model

    def step_key(self, step: int) -> CallKey:
        return CallKey(self.scope.key).step(step)

    def catalog(self, state: State) -> Catalog:
        """Returns every action, with the hidden links of chains."""
        catalog = self.catalog_for(self.scope.variables(state), self.scope.branch)
        if state.get("window", {}).get("searches_tools"):
            catalog = add_find_tools(catalog)
        if self.tasklet.ends_on != "text" or not state.get("streaks", {}).get("was_questioned"):
            return catalog
        # The model has been asked whether it is done, so even a lean tasklet needs both answers.
        output = self.tasklet.output
        complete = require_schema(output, task_complete) if output else task_complete
        missing = [ending for ending in (complete, task_impossible) if ending.name not in catalog]
        return catalog | {ending.name: ending for ending in missing}

    def follow_servers(self, state: State) -> None:
        """Takes the changes that MCP servers have made to their tools into the catalog."""
        self.update_catalog(self.scope.variables(state))

    def unlisted_tools(self, state: State) -> Catalog:
        """Returns the MCP tools that a request leaves out. A call of one works all the same."""
        if not state["window"].get("searches_tools"):
            return {}
        tools = mcp_tools(self.catalog(state))
        return {name: tool for name, tool in tools.items() if not self._offers(tool, state)}

    def actions(self, state: State) -> Catalog:
        """Returns the actions that the model is offered."""
        catalog = self.catalog(state)
        actions = {name: action for name, action in catalog.items() if self._offers(action, state)}
        if self._is_in_terminal_chat(state):
            work = {name: action for name, action in actions.items() if action.namespace != "task"}
            if _without_read_output(work):
                actions = work
        others = _without_read_output(actions)
        # read_output is offered from the start, as adding it later would cost a server its cached
        # prefix. A tasklet with no namespace, or with only endings, gets it once an output is cut.
        has_work = any(not action.ends for action in others.values())
        if (has_work and self.tasklet.namespaces) or state["window"].get("has_cut_output"):
            return actions
        return others

    def endings(self, state: State) -> Catalog:
        """Returns the built-in endings. A chat accepts them, though it does not offer them."""
        return {
            name: action
            for name, action in self.catalog(state).items()
            if action.namespace == "task" and not action.hidden
        }

    def _is_in_terminal_chat(self, state: State) -> bool:
        """Such a chat needs no endings: text ends a turn, and no program reads its status."""
        return (
            state["window"]["is_chat"] and self.run.config.in_terminal and not self.tasklet.output
        )

    def _offers(self, action: Action, state: State) -> bool:
        if action.hidden:
            return False
        if action.server and state["window"].get("searches_tools"):
            return action.name in state["window"].get("loaded_tools", [])
        return not action.needs_variable or self.has_variable_for(
            action, self.scope.variables(state)
        )

    def has_variable_for(self, action: Action, variables: Variables) -> bool:
        name = action.needs_variable
        return not name or name in self.tasklet.provides or bool(variables.get(name))

    def ends_on_text(self, state: State) -> bool:
        """Checks whether a reply in plain text is the result."""
        has_nothing_to_call = not _without_read_output(self.actions(state))
        by_default = has_nothing_to_call and not self.tasklet.evaluator
        return self.tasklet.ends_on == "text" or state["window"]["is_chat"] or by_default

    def bare_endings(self, state: State) -> list[str]:
        """Returns the endings that the embedded model only names, to send its text as it is."""
        profile = state.get("model")
        if not (profile and profile.get("opens_calls") and profile["call_format"] == "native"):
            return []
        if self.run.settings.assist is False:
            return []
        endings = [action for action in self.actions(state).values() if action.ends]
        if len(endings) == 2 and all(map(takes_last_text, endings)):
            return [action.name for action in endings]
        return []

    def doubts_text(self, state: State) -> bool:
        """Checks whether a text reply gets a question first, since it follows a failed call."""
        has_a_judge = state["window"]["is_chat"] or self.tasklet.evaluator  # A person or a program.
        if self.tasklet.ends_on != "text" or has_a_judge or not self.actions(state):
            return False
        return bool(state["streaks"].get("failed"))

    def task(self, prompt: str | None, variables: Variables) -> str:
        task = fill_task(self.tasklet, prompt or self.prompt, variables, self.run.config.blank)
        return str(self.run.mask(task))

    def call_context(
        self, call: Call, action: Action | None, variables: Variables, own_spent: Usage
    ) -> CallContext:
        """Returns the context for one call. Raises `Halt` if the run's time is up."""
        run, tasklet = self.run, self.tasklet
        spent = self.scope.spent_by_run(own_spent)
        if reason := run.limits.check(Usage(seconds=spent.seconds)):
            raise Halt("limit", reason)
        timeout = (action and action.timeout) or tasklet.timeout
        seconds_left = min(run.limits.seconds_left(spent), self.limits.seconds_left(own_spent))
        workspace = Workspace(
            run.config.working_folder,
            (tasklet.folder,),
            fill_paths(tasklet.allow_paths, tasklet.folder, variables),
            run.named_paths(tasklet.allow_paths, tasklet.folder),
            tasklet.env,
            self.sandbox,
            fill_hosts(tasklet.allow_hosts, run.variables),  # No model has set these variables.
        )
        return CallContext(
            call=call,
            scope=self.scope,
            variables=replace(variables, constants=tasklet.constants),
            timeout=max(min(timeout, seconds_left), 0),
            workspace=workspace,
            stop=self.scope.stop,
            log=run.log,
            mask=run.mask,
        )


def _without_read_output(actions: Catalog) -> Catalog:
    return {name: action for name, action in actions.items() if action is not read_output}


def fill_task(
    tasklet: Tasklet, prompt: str | None, variables: Mapping[str, str], blank: Iterable[str] = ()
) -> str:
    """Returns the first goal. Raises if it, or a variable that the run will need, is missing."""
    values = resolve(tasklet.references(own_prompt=not prompt), variables, blank=blank)
    task = prompt or fill(tasklet.prompt or "", values).strip()
    if not task:
        raise MissingPrompt(tasklet)
    return task
