"""An action: a langchain-core tool that reads state and returns an outcome."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool

from graph_nerve.actions.arguments import Schema, check_arguments, object_schema
from graph_nerve.actions.workspace import Workspace
from graph_nerve.core.changes import Status
from graph_nerve.core.events import DeltaSource
from graph_nerve.core.outcome import SHOWN_OUTPUT, Call, Outcome, Refusal, failure
from graph_nerve.core.schemas import make_portable
from graph_nerve.core.secrets import Mask
from graph_nerve.core.state import State
from graph_nerve.core.text import as_text
from graph_nerve.core.values import MAX_BYTES
from graph_nerve.core.variables import Variables
from graph_nerve.machine.run_log import InMemoryLog, RunLog
from graph_nerve.machine.stop import StopSignal
from graph_nerve.machine.tracer import is_traced
from graph_nerve.spec.action import Allow

if TYPE_CHECKING:  # A Python file's worker imports this module, and has no run.
    from graph_nerve.context.scope import Scope

Args = dict[str, Any]
_CONTEXT = "graph_nerve_context"


@dataclass(frozen=True)
class CallContext:
    """The context of one call: everything that its action may use."""

    call: Call = field(default_factory=lambda: Call(name="", args={}))
    scope: "Scope | None" = None
    """Where in its run the call is made. None if the action is invoked as a plain tool."""
    step: int = 0
    state: State = field(default_factory=State)
    """The state of the agent that calls. A workflow's command has none."""
    variables: Variables = field(default_factory=Variables)
    timeout: float = 300
    output_tokens: int = 2000
    """The most tokens of output that the model is shown at once."""
    is_handed_on: bool = False
    """Whether the output becomes a result, a variable or the next link's argument."""
    request_tokens: int = 8000
    """The most tokens that a request to the model may have."""
    output_bytes: int = MAX_BYTES
    """The most bytes of output that are kept."""
    stop: StopSignal = field(default_factory=StopSignal)
    workspace: Workspace = field(default_factory=Workspace)
    log: RunLog = field(default_factory=InMemoryLog)
    mask: Mask = field(default_factory=lambda: Mask({}))
    on_output: Callable[[DeltaSource, str], None] | None = None
    """Receives a command's output as it arrives. None if nobody is watching."""
    ask_model: Callable[[str], str] | None = None
    """Puts a plain question to the agent's model, and returns the answer."""

    @property
    def page_tokens(self) -> int:
        """Where an action that gives a page at a time stops. What is handed on is no page."""
        if self.is_handed_on:
            return 2 * MAX_BYTES  # So an output that stops here is refused as too long.
        return self.output_tokens

    def with_variables(self, **layers: Any) -> "CallContext":
        return replace(self, variables=replace(self.variables, **layers))


Handler = Callable[[Args, CallContext], Outcome]


class _TracedCall(BaseTool):
    """One call as callbacks see it: a tool that ends with a message, as under `create_agent`."""

    work: Callable[[], ToolMessage]

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> Any:
        return (), {}

    def _run(self) -> ToolMessage:
        return self.work()


class Action(BaseTool):
    """Something that a model can call, with the traits that the graph needs to know."""

    handler: Handler
    args_schema: Schema
    main: str | None = None
    """The name of the payload argument, which an XML call writes as its body."""
    takes_any_argument: bool = False
    """Whether arguments that the schema doesn't name are allowed, unless it forbids them."""
    namespace: str = ""
    """The built-in namespace. Empty for a tasklet's own actions."""
    server: str = ""
    """The MCP server whose tool it is, if any."""
    preview: Callable[[Args, CallContext], str] | None = None
    """Returns the text that a person is asked to approve for a call."""
    previews_effect: bool = False
    """Whether its preview shows the whole effect, as a diff does, in place of the arguments."""
    runs_command: bool = False
    """Whether its preview is a command line, which an `allow` rule can approve."""
    modes: dict[str, str] = {}
    """Boolean arguments that change only how its command runs, each with an approval's wording."""
    confirm: bool = False
    """Whether a call needs a person's approval."""
    allow: Allow = ()
    """The shell commands that, as its payload, need no approval in spite of `confirm`."""
    risk: Callable[[Args, CallContext], str | None] | None = None
    """Returns why a call needs approval even without `confirm`, or None if it doesn't."""
    edits: str | None = None
    """The argument that names a file, if changing that file's text is all that it does."""
    read_only: bool = False
    affects: Literal["state", "memory", "anything"] = "anything"
    """The most that it can change: the run's state, memories that outlast the run, or anything."""
    is_internal: bool = False
    """Whether it only serves the run itself, as reading an earlier output or evaluating does."""
    is_withheld: bool = False
    """Whether `--read-only` forbids it."""
    parallel: bool = False
    """Whether it may run beside its neighbours in a reply."""
    polls: bool = False
    """Whether it is meant to be repeated, so that repeats don't count as being stuck."""
    idempotent: bool | Callable[[Args], bool] = False
    """Whether a call that a crash interrupted may safely be made again."""
    ends: Status | None = None
    """The status with which it ends the task, if that is all it does."""
    completes: bool = False
    """Whether the task is complete once this action, and any chain after it, has succeeded."""
    wraps_tool: bool = False
    """Whether its handler runs a LangChain tool, which callbacks see in its place."""
    then: str | None = None
    """The next action of its chain."""
    hidden: bool = False
    """Whether it is left out of the actions that the model is offered."""
    needs_variable: str | None = None
    """It is offered only if this variable is set, or if one of the tasklet's actions may set it."""
    prepare: Callable[[], object] | None = None
    """Slow or fallible set-up, done before the run's first step."""
    timeout: float | None = None
    states_timeout: bool = False
    """Whether its time limit is added to its description."""
    max_shown_output: int = SHOWN_OUTPUT

    @property
    def is_counted(self) -> bool:
        """Whether a call counts among the actions that ran. Endings and bookkeeping don't."""
        return self.affects == "anything" and not self.is_internal

    @property
    def parameters(self) -> dict[str, Schema]:
        return dict(_portable(json.dumps(self.args_schema))["properties"])

    @property
    def definition(self) -> dict[str, Any]:
        """The action as a request lists it, in OpenAI's format."""
        function = {
            "name": self.name,
            "description": self.description,
            "parameters": _portable(json.dumps(self.args_schema)),
        }
        return {"type": "function", "function": function}

    def check(self, args: Args) -> Args:
        return check_arguments(args, self.args_schema, self.main, is_open=self.takes_any_argument)

    def may_repeat(self, args: Args) -> bool:
        repeatable = self.idempotent(args) if callable(self.idempotent) else self.idempotent
        return self.read_only or repeatable

    def describe(self, args: Args, context: CallContext) -> str:
        return self.preview(args, context) if self.preview else f"{self.name} {as_text(args)}"

    def map_arguments(self, change: Callable[[Args], Args]) -> "Action":
        """Returns a copy of the action that passes its arguments through `change` first."""
        update: dict[str, Any] = {
            "handler": lambda args, context: self.handler(change(args), context),
            "preview": lambda args, context: self.describe(change(args), context),
        }
        risk = self.risk
        if risk:
            update["risk"] = lambda args, context: risk(change(args), context)
        return self.model_copy(update=update)

    def perform(self, args: Args, context: CallContext) -> Outcome:
        """Runs a call. If it is traced, it runs as a LangChain tool, so that callbacks see it."""
        config = ensure_config()
        config["configurable"] = {**config["configurable"], _CONTEXT: context}
        if self.wraps_tool or not is_traced(config):
            return self._run(args, config)
        outcomes = []

        def work() -> ToolMessage:
            outcome = self._run(args, config)
            outcomes.append(outcome)
            return ToolMessage(
                context.mask(outcome.content),
                name=self.name,
                tool_call_id=context.call.get("id", ""),
                status="error" if outcome.error else "success",
            )

        traced = _TracedCall(name=self.name, description=self.description, work=work)
        traced.run(args, callbacks=config["callbacks"], config=config)
        return outcomes[0]

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> Any:
        return (tool_input,), {}  # Not as keywords, so an argument may be `config` or `self`.

    def _run(self, args: Args, config: RunnableConfig) -> Outcome:
        context = (config or {}).get("configurable", {}).get(_CONTEXT) or CallContext()
        try:
            return self.handler(self.check(args), context)
        except Refusal as refusal:
            return failure(str(refusal), "refused")


@lru_cache(maxsize=1000)
def _portable(schema: str) -> Schema:
    """Every request needs every action's schema, so each is worked out once."""
    return make_portable(json.loads(schema))


Catalog = dict[str, Action]


def find_ending(actions: Mapping[str, Action], status: Status) -> str | None:
    """Returns the name of the action that ends the task with this status, if there is one."""
    return next((name for name, action in actions.items() if action.ends == status), None)


def builtin(main: str | None = None, /, **traits: Any) -> Callable[[Handler], Action]:
    """Turns a function in `builtin/` into an action, with the function's name and docstring.

    Keywords whose values are schemas declare its arguments; the others set fields of `Action`.
    """
    properties = {name: value for name, value in traits.items() if isinstance(value, dict)}
    fields = {name: value for name, value in traits.items() if name not in properties}
    fields.setdefault("idempotent", True)
    fields["parallel"] = fields.get("read_only", False)
    return lambda handler: Action(
        name=handler.__name__,
        description=" ".join((handler.__doc__ or "").split()),
        namespace=handler.__module__.rpartition(".")[2],
        handler=handler,
        args_schema=object_schema(**properties),
        main=main,
        **fields,
    )
