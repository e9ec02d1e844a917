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
        """Adds up what the last wave of items used, and sends the next."""
        last_start, start = state.get("wave", (0, 0))
        used = (Usage(**state["done"][str(index)]["usage"]) for index in range(last_start, start))
        usage = sum(used, Usage(**state.get("usage", {}))).model_dump()
        size = 1 if state["limit"] == 1 else _WAVE
        end = min(start + size, state["count"])
        sent = [Send(name, {"index": index, "usage": usage}) for index in range(start, end)]
        return Command(update={"wave": [start, end], "usage": usage}, goto=sent or END)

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
    started = time.monotonic()
    group = scope.make_group() if limit > 1 else None

    def do_item(index: int, earlier: Usage) -> tuple[Any, Usage]:
        if group is None:
            scope.stop.check(between_nodes=True)
            return work(scope, index, earlier)
        group.stop.check(between_nodes=True)
        return scope.run_branch(group, keys[index], lambda branch: work(branch, index, Usage()))

    def invoke() -> Any:
        start = FanOutState(count=len(keys), limit=limit)
        config = RunnableConfig(max_concurrency=limit)
        return graph.invoke(start, config, context=do_item, output_keys=["done", "usage"])

    state = group.supervise(invoke) if group else invoke()
    done = [state["done"][str(index)] for index in range(len(keys))]
    usage = Usage(**state["usage"])
    if group and done:
        # Items that overlap count as wall time. A replayed item took none now, but had its own.
        longest = max(item["usage"]["seconds"] for item in done)
        wall_seconds = max(time.monotonic() - started, longest)
        usage = usage.with_seconds(min(usage.seconds, wall_seconds))
    return [item["value"] for item in done], usage
