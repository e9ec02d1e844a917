"""Doing one piece of work for each of several items, side by side, with LangGraph's `Send`.

Each item is a task of a subgraph, so it has its own checkpoints and its own interrupts.
"""

import time
from collections.abc import Callable, Sequence
from typing import Annotated, Any

from langchain_core.runnables import ensure_config, patch_config
from langgraph.channels.delta import DeltaChannel
from langgraph.config import get_config
from langgraph.graph import END, START, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Send
from typing_extensions import TypedDict

from graph_nerve.core.changes import merge
from graph_nerve.core.usage import Usage
from graph_nerve.runtime.context import RunContext
from graph_nerve.runtime.scope import Scope

Graph = CompiledStateGraph[Any, Any, Any, Any]
Work = Callable[[Any, int, Usage], tuple[Any, Usage]]
"""Takes the item's graph, its index and what was spent before it. Returns its value and usage."""

_WORK = "graph_nerve_work"
_WAVE = 500  # Items in one superstep. LangGraph's work grows with their square.


class FanOutState(TypedDict, total=False):
    count: int
    limit: int
    wave: list[int]
    """The first index of the items that are under way, and the index after their last."""
    done: Annotated[dict[str, dict[str, Any]], DeltaChannel(merge)]
    usage: dict[str, Any]


def build_fan_out(name: str, inner: Graph | None = None) -> Graph:
    """Builds the subgraph. Its node `name` holds `inner`, so that a drawing shows that too."""

    def do_item(sent: dict[str, Any]) -> dict[str, Any]:
        work: Work = get_config()["configurable"][_WORK]
        value, usage = work(inner, sent["index"], Usage(**sent["usage"]))
        return {"done": {str(sent["index"]): {"value": value, "usage": usage.model_dump()}}}

    def send_wave(state: FanOutState) -> list[Send] | str:
        usage = state["usage"] if state["limit"] == 1 else {}  # Else the group's budget has it.
        return [Send(name, {"index": n, "usage": usage}) for n in range(*state["wave"])] or END

    graph = StateGraph(FanOutState)
    graph.add_node("for_each", _next_wave)
    graph.add_node(name, do_item)  # type: ignore[arg-type]
    graph.add_edge(START, "for_each")
    graph.add_conditional_edges("for_each", send_wave, [name, END])
    graph.add_edge(name, "for_each")
    return graph.compile()


def _next_wave(state: FanOutState) -> FanOutState:
    first, end = state.get("wave", (0, 0))
    used = (Usage(**state["done"][str(n)]["usage"]) for n in range(first, end))
    size = 1 if state["limit"] == 1 else _WAVE
    usage = sum(used, Usage(**state.get("usage", {})))
    return FanOutState(wave=[end, min(end + size, state["count"])], usage=usage.model_dump())


def fan_out(
    graph: Graph, run: RunContext, spent: Usage, keys: Sequence[str], limit: int, work: Work
) -> tuple[list[Any], Usage]:
    """Does the work for each key, `limit` at a time. Returns the values in order, and the usage."""
    scope, started = Scope.current(), time.monotonic()
    group = run.group_in(scope, spent) if limit > 1 else None

    def do_item(inner: Any, index: int, earlier: Usage) -> tuple[Any, Usage]:
        if group is None:
            return work(inner, index, spent + earlier)
        if run.is_stored:  # Else each item ends by itself, with the reason as its result.
            group.stop.check(between_nodes=True)
        return scope.run_branch(group, keys[index], lambda: work(inner, index, spent))

    config = patch_config(ensure_config(), max_concurrency=limit, configurable={_WORK: do_item})

    def invoke() -> Any:
        given = {"count": len(keys), "limit": limit}
        return graph.invoke(given, config, output_keys=["done", "usage"])

    state = group.supervise(invoke) if group else invoke()
    usage = Usage(**state["usage"])
    if group:
        usage = usage.with_seconds(min(usage.seconds, time.monotonic() - started))
    return [state["done"][str(n)]["value"] for n in range(len(keys))], usage
