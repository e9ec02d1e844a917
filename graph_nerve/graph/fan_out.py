"""Doing one piece of work for each of several items, side by side, with LangGraph's `Send`.

Each item is a task of a subgraph, so it has its own interrupts, and its own checkpoints if any.
"""

import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Annotated, Any

from langchain_core.runnables import RunnableConfig
from langgraph.channels.delta import DeltaChannel
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import Runtime
from langgraph.types import Command, Send
from typing_extensions import TypedDict

from graph_nerve.context.scope import Scope
from graph_nerve.core.changes import merge
from graph_nerve.core.usage import Usage

Graph = CompiledStateGraph[Any, Any, Any, Any]
Work = Callable[[Scope, int, Usage], tuple[Any, Usage]]
"""Takes an item's scope, its index, and what earlier ones spent. Returns its value and usage."""

NO_RECURSION_LIMIT = RunnableConfig(recursion_limit=10**9)  # The run's own limits end it.
_WAVE = 500  # Items in one superstep. LangGraph's work grows with their square.


class FanOutState(TypedDict, total=False):
    """How far a fan-out has come."""

    count: int
    limit: int
    wave: list[int]
    """The first index of the items that are under way, and the index after their last."""
    done: Annotated[dict[str, dict[str, Any]], DeltaChannel(merge)]
    usage: dict[str, Any]


@cache
def fan_out_graph(name: str, inner: Graph | None = None) -> Graph:
    """Returns the subgraph. Its node `name` runs `inner`, which a drawing then shows too."""

    def do_item(sent: dict[str, Any], runtime: Runtime[Any]) -> dict[str, Any]:
        value, usage = runtime.context(sent["index"], Usage(**sent["usage"]))
        return {"done": {str(sent["index"]): {"value": value, "usage": usage.model_dump()}}}

    def send_wave(state: FanOutState) -> Command[Any]:
        first, end = state.get("wave", (0, 0))
        used = (Usage(**state["done"][str(n)]["usage"]) for n in range(first, end))
        usage = sum(used, Usage(**state.get("usage", {}))).model_dump()
        wave = [end, min(end + (1 if state["limit"] == 1 else _WAVE), state["count"])]
        sent = [Send(name, {"index": n, "usage": usage}) for n in range(*wave)]
        return Command(update={"wave": wave, "usage": usage}, goto=sent or END)

    graph = StateGraph(FanOutState)
    graph.add_node("for_each", send_wave, destinations=(name, END))
    graph.add_node(name, do_item)  # type: ignore[arg-type]
    graph.add_edge(START, "for_each")
    graph.add_edge(name, "for_each")
    compiled = graph.compile()
    compiled.nodes[name].subgraphs = [inner] if inner else []
    return compiled


def fan_out(
    graph: Graph, scope: Scope, keys: Sequence[str], limit: int, work: Work
) -> tuple[list[Any], Usage]:
    """Does the work for each key, `limit` at a time. Returns the values in order, and the usage."""
    started, group = time.monotonic(), scope.make_group() if limit > 1 else None

    def do_item(index: int, earlier: Usage) -> tuple[Any, Usage]:
        (group or scope).stop.check(between_nodes=True)
        if group is None:
            return work(scope, index, earlier)
        return scope.run_branch(group, keys[index], lambda own: work(own, index, Usage()))

    def invoke() -> Any:
        given, config = {"count": len(keys), "limit": limit}, RunnableConfig(max_concurrency=limit)
        return graph.invoke(given, config, context=do_item, output_keys=["done", "usage"])

    state = group.supervise(invoke) if group else invoke()
    done, usage = [state["done"][str(n)] for n in range(len(keys))], Usage(**state["usage"])
    if group and done:  # Work that the journal gave back took no time now.
        wall = max(time.monotonic() - started, *(one["usage"]["seconds"] for one in done))
        usage = usage.with_seconds(min(usage.seconds, wall))
    return [one["value"] for one in done], usage
