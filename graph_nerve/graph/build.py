"""An agent's graph: START -> think -> act -> update_state -> act | think | END.

It is the same for every tasklet, so it is compiled once. The agent arrives as `Runtime.context`.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

from langgraph.errors import GraphInterrupt
from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command

from graph_nerve.agent import Agent
from graph_nerve.core.state import State, apply_update, join_updates
from graph_nerve.graph.act.node import act
from graph_nerve.graph.fan_out import NO_RECURSION_LIMIT, Graph
from graph_nerve.graph.migrations.old_threads import upgrade_thread
from graph_nerve.graph.think.node import think
from graph_nerve.graph.update_state import update_state

Node = Callable[[Agent, State], State]


@cache
def agent_graph() -> Graph:
    """Returns the graph of stored runs, sub-agents and stages. Its input may be a whole state."""
    return (
        add_nodes(StateGraph(State), _take_agent_from_context)
        .compile()
        .with_config(NO_RECURSION_LIMIT)
    )


def add_nodes(
    graph: StateGraph[Any, Any, Any, Any], bind: Callable[[Node], Any], fold: Any = None
) -> StateGraph[Any, Any, Any, Any]:
    """Wires the three nodes. `bind` gives think and act their agent.

    A compiled graph gives its own update_state as `fold`. After its caller edits the state,
    LangGraph finds the next node only by an edge. Elsewhere update_state routes by itself, which
    spares a second read of the state.
    """
    graph.add_node("think", bind(think))
    graph.add_node("act", bind(act))
    if fold:
        graph.add_node("update_state", fold)
        graph.add_conditional_edges("update_state", _route, ["act", "think", END])
    else:
        graph.add_node("update_state", _update_and_route, destinations=("act", "think", END))
    graph.add_edge(START, "think")
    graph.add_edge("think", "act")
    graph.add_edge("act", "update_state")
    return graph


def _take_agent_from_context(node: Node) -> Any:
    def run_node(state: State, runtime: Runtime[Agent]) -> State:
        agent = runtime.context
        agent.scope.stop.check(between_nodes=True)
        if agent.run.is_compiled:  # The state may come from the caller's checkpointer.
            upgrade = upgrade_thread(agent, state, is_resumed=True)
            return join_updates(upgrade, node(agent, apply_update(state, upgrade)))
        try:
            return node(agent, state)
        except GraphInterrupt:
            if agent.role != "main":  # After the answer it goes on from here, with no replay.
                agent.run.waiting_states[agent.scope.key] = state
            raise

    return run_node


def _update_and_route(state: State) -> Command[Any]:
    if not state.get("outcomes"):  # The runner has a message or an edit to apply first.
        return Command(goto=END)
    update = update_state(state)
    return Command(update=update, goto=_route(update))


def _route(state: State) -> str:
    if state.get("status", "running") != "running":
        return END
    return "act" if state.get("pending") else "think"
