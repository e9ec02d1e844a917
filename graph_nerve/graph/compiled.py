"""The graph that `compile` returns. It is tied to one tasklet, and serves many runs."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import aclosing
from copy import copy
from typing import Any, cast

from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableConfig
from langgraph.config import get_config
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer, StateSnapshot
from typing_extensions import TypedDict

from graph_nerve.agent import Agent
from graph_nerve.context.run import RunContext
from graph_nerve.context.scope import Scope
from graph_nerve.core.errors import Halt
from graph_nerve.core.state import (
    Input,
    NewMessages,
    Output,
    State,
    TaskInput,
    apply_update,
    end_with,
    job_handles,
    join_updates,
    usage_of,
)
from graph_nerve.core.usage import Usage
from graph_nerve.graph.build import Node, add_nodes
from graph_nerve.graph.caller_input import take_input
from graph_nerve.graph.fan_out import NO_RECURSION_LIMIT, Graph
from graph_nerve.graph.gates import check_gate
from graph_nerve.graph.migrations.old_threads import upgrade_thread
from graph_nerve.graph.regenerate import is_replay, rewind_to_request
from graph_nerve.graph.think.node import think
from graph_nerve.graph.update_state import update_state
from graph_nerve.graph.workflow.build import add_stages, shape_of
from graph_nerve.graph.workflow.stage import Stages, WorkflowState, add_up
from graph_nerve.spec.workflow import Workflow
from graph_nerve.views.diagram import draw_svg

_LOOP = "__graph_nerve_loop"
_NOT_IN_A_NAME = re.compile(r"[\s<|\\/>]+")
"""OpenAI refuses these in a message's name, and the caller's other nodes may send it there."""


class GraphContext(TypedDict, total=False):
    """What a caller may set for one invocation. Any other keys are passed on to its tools."""

    generator: str | None
    """The model, such as ollama://qwen3. Empty: the one that the graph was compiled with."""


class StandaloneGraph(CompiledStateGraph[Any, Any, Any, Any]):
    """A graph that draws itself in a notebook, and knows the event loop of an async caller."""

    def _repr_mimebundle_(self, **kwargs: Any) -> dict[str, Any]:
        """LangGraph's own picture needs a web service."""
        return {"text/plain": f"<graph of {self.name}>", "text/html": draw_svg(self.get_graph())}

    def stream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> Iterator[Any]:
        if config and is_replay(input, config):
            config = rewind_to_request(config, self.get_state)
        return super().stream(input, config, **options)

    def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        """Notes the caller's loop, since the nodes run in threads and its async tools must not."""
        config = config or {}
        known = {**config.get("configurable", {}), _LOOP: _running_loop()}
        config = {**config, "configurable": known}
        if is_replay(input, config):
            return self._replay(config, options)
        return super().astream(input, config, **options)

    async def _replay(self, config: RunnableConfig, options: dict[str, Any]) -> AsyncIterator[Any]:
        loop = asyncio.get_running_loop()

        def get_state(place: RunnableConfig) -> StateSnapshot:
            return asyncio.run_coroutine_threadsafe(self.aget_state(place), loop).result()

        config = await asyncio.to_thread(rewind_to_request, config, get_state)
        async with aclosing(cast(Any, super().astream(None, config, **options))) as parts:
            async for part in parts:
                yield part


def compile_standalone(
    run: RunContext,
    agents: Mapping[str, Agent],
    checkpointer: Checkpointer,
    store: BaseStore | None,
    context_schema: type | None,
) -> Graph:
    definition, config = run.config.tasklet, NO_RECURSION_LIMIT
    context = context_schema or GraphContext

    def enter(spent: Usage, runtime: Runtime[Any]) -> Scope:
        loop = get_config()["configurable"].get(_LOOP)
        return Scope(run.for_invocation(spent, runtime.context, loop))

    def bind(node: Node) -> Any:
        def run_node(state: State, runtime: Runtime[Any]) -> State:
            agent = agents[definition.name].at(enter(usage_of(state), runtime))
            update = _sign(_run_on_callers_state(node, agent, state), definition.name)
            finish = _find_finish(update)
            if not finish:
                return update
            if not checkpointer:
                run.jobs.remove(job_handles(state))  # No later turn will have their handles.
            if gate := check_gate(run.config.fail_if, finish["status"], finish["result"]):
                update["gate"] = gate.model_dump()
            return update

        return run_node

    def fold(state: State) -> State:
        return _sign(update_state(state), definition.name)

    graph: StateGraph[Any, Any, Any, Any]
    if isinstance(definition, Workflow):

        def stages_in(state: WorkflowState, runtime: Runtime[Any]) -> Stages:
            return Stages(definition, agents, enter(add_up(state["stages"].values()), runtime))

        graph = StateGraph(WorkflowState, context, input_schema=TaskInput, output_schema=Output)
        add_stages(graph, shape_of(definition), stages_in)
        config = config if definition.is_list else config | {"max_concurrency": len(agents) + 2}
    else:
        graph = StateGraph(State, context, input_schema=Input, output_schema=Output)
        add_nodes(graph, bind, fold)
    ready = graph.compile(checkpointer, store=store, name=definition.name).with_config(config)
    return StandaloneGraph(**vars(ready))  # As LangGraph's own `copy` does it.


def _run_on_callers_state(node: Node, agent: Agent, state: State) -> State:
    """Does what the driver of a stored run would: begins each turn, and ends one at a limit."""
    if node is think:
        opening = take_input(agent, state)
    else:
        opening = upgrade_thread(agent, state, is_resumed=True)
    if not opening and "model" in state:  # A new turn starts on the first generator again.
        agent.run.outages.update(state["model"].get("outages", ()))
    try:
        update = node(agent, apply_update(state, opening))
    except Halt as halt:
        update = end_with(halt.status, str(halt))
        update["usage"] = agent.run.budget.spent.model_dump()
    return join_updates(opening, update)


def _sign(update: State, name: str) -> State:
    """Gives the agent's new public replies its name. The window's copies go to the model."""
    messages = update.get("messages")
    if not messages:
        return update
    # In a rewritten conversation, only the last message can be a new reply.
    first_new = 0 if isinstance(messages, NewMessages) else len(messages) - 1
    signed = copy(messages)
    for place, message in enumerate(messages[first_new:], first_new):
        if isinstance(message, AIMessage):
            signed[place] = message.model_copy(update={"name": _NOT_IN_A_NAME.sub("_", name)})
    return update | State(messages=signed)


def _find_finish(update: State) -> dict[str, Any] | None:
    changes = (change for outcome in update.get("outcomes", []) for change in outcome["changes"])
    return next((change for change in changes if change["kind"] == "finish"), None)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:  # The stream is made before its loop starts.
        return None
