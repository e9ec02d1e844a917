"""A workflow's graph: a node for each stage, an edge for each need, and last the report."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

from langgraph.graph import END, START, StateGraph
from langgraph.runtime import Runtime
from langgraph.types import Overwrite

from graph_nerve.graph.build import agent_graph
from graph_nerve.graph.fan_out import NO_RECURSION_LIMIT, Graph, fan_out_graph
from graph_nerve.graph.gates import check_gate
from graph_nerve.graph.workflow.stage import (
    StageRecord,
    Stages,
    WorkflowState,
    add_up,
    has_ended,
    has_failed,
)
from graph_nerve.graph.workflow.stage_run import explain_missing
from graph_nerve.spec.references import MissingVariables, fill
from graph_nerve.spec.workflow import Workflow

Builder = StateGraph[Any, Any, Any, Any]
FindStages = Callable[[WorkflowState, Runtime[Any]], Stages]


class StageShape(NamedTuple):
    """All that a workflow's graph needs to know of a stage."""

    name: str
    needs: tuple[str, ...]
    follows_above: bool
    """Whether it is in a plain list, where it needs only the stage above it."""
    loops: bool
    has_items: bool
    has_agent: bool


def shape_of(workflow: Workflow) -> tuple[StageShape, ...]:
    return tuple(
        StageShape(
            name=name,
            needs=workflow.needs[name],
            follows_above=workflow.is_list and not stage.needs,
            loops=bool(stage.until),
            has_items=bool(stage.for_each),
            has_agent=not stage.tool,
        )
        for name, stage in workflow.tasks.items()
    )


@lru_cache(maxsize=64)
def workflow_graph(shape: tuple[StageShape, ...]) -> Graph:
    """Returns the graph of the stored runs of any workflow with this shape."""
    graph = StateGraph(WorkflowState)
    first_stages = [stage.name for stage in shape if not stage.needs]

    def choose_start(state: WorkflowState, runtime: Runtime[Any]) -> list[str]:
        """After an interrupt, the graph starts at the stages that it was in."""
        return sorted(runtime.context.progress.stages) or first_stages

    _add_nodes(graph, shape, lambda state, runtime: runtime.context)
    graph.add_conditional_edges(START, choose_start, [stage.name for stage in shape])
    return graph.compile().with_config(NO_RECURSION_LIMIT, max_concurrency=len(shape) + 2)


def add_stages(graph: Builder, shape: tuple[StageShape, ...], find: FindStages) -> Builder:
    """Wires a graph for `compile`. `find` gives each node the workflow and its agents."""
    if all(stage.follows_above and not stage.loops for stage in shape):
        begin = START
    else:  # Joins and loops read the records, which an earlier run on this thread may have left.
        begin = _find_free_name("begin", [stage.name for stage in shape])
        graph.add_node(begin, lambda state: {"stages": Overwrite({}), "step": 0})
        graph.add_edge(START, begin)
    _add_nodes(graph, shape, find)
    for stage in shape:
        if not stage.needs:
            graph.add_edge(begin, stage.name)
    return graph


def _add_nodes(graph: Builder, shape: tuple[StageShape, ...], find: FindStages) -> None:
    """Adds the stages and the report, with every edge but those that start the graph."""
    names = [stage.name for stage in shape]
    report = _find_free_name("report", names)
    item_names = _name_item_nodes(names)
    for stage in shape:
        subgraph = agent_graph() if stage.has_agent else None
        if stage.has_items:
            subgraph = fan_out_graph(next(item_names), subgraph)
        graph.add_node(stage.name, _make_node(stage, subgraph, find))
    for stage in shape:
        following = [later.name for later in shape if stage.name in later.needs]
        _add_edges_from(graph, stage, following or [report])
    graph.add_node(report, lambda state, runtime: _report(find(state, runtime), state))
    graph.add_edge(report, END)


def _add_edges_from(graph: Builder, stage: StageShape, following: list[str]) -> None:
    router = _make_router(stage.name, following)
    if stage.loops:
        graph.add_conditional_edges(stage.name, router, [*following, stage.name])
    elif len(stage.needs) > 1:
        graph.add_conditional_edges(stage.name, router, following)
    else:
        for name in following:
            graph.add_edge(stage.name, name)


def _name_item_nodes(taken: list[str]) -> Iterator[str]:
    """Yields a new name for each stage's items, as Mermaid can't draw two subgraphs of one name."""
    yield _find_free_name("item", taken)
    for number in count(2):
        yield _find_free_name(f"item {number}", taken)


def _find_free_name(name: str, taken: list[str]) -> str:
    while name in taken:
        name = f"the {name}"
    return name


def _make_node(stage: StageShape, subgraph: Graph | None, find: FindStages) -> Any:
    def run_stage(state: WorkflowState, runtime: Runtime[Any]) -> dict[str, Any]:
        # An agent's subgraph is in this closure only because LangGraph draws what it finds there.
        item_graph = subgraph if stage.has_items else None
        return find(state, runtime).run(stage.name, item_graph, state)

    return run_stage


def _make_router(name: str, following: list[str]) -> Any:
    """Routes a loop or a join. LangGraph's own join would go on after a loop's first round."""

    def route(state: WorkflowState) -> list[str]:
        if has_ended(name, state["stages"]):
            return following
        return [name] if name in state["stages"] else []

    return route


def _report(stages: Stages, state: WorkflowState) -> dict[str, Any]:
    """Ends the workflow once every stage has ended. A stage's failed gate is reported too."""
    records = state["stages"]
    if not all(has_ended(name, records) for name in stages.workflow.tasks):
        return {}
    in_order = [records[name] for name in stages.workflow.tasks]
    status, result = _find_ending(stages, in_order, state)
    update = {"status": status, "result": result, "usage": add_up(records.values()).model_dump()}
    gate = check_gate(stages.scope.run.config.fail_if, status, result)
    if gate:
        return update | {"gate": gate.model_dump()}
    failed_gates = (record["failed_gate"] for record in in_order if record.get("failed_gate"))
    return update | {"gate": next(failed_gates, None)}


def _find_ending(
    stages: Stages, records: list[StageRecord], state: WorkflowState
) -> tuple[Any, Any]:
    """Returns the workflow's status, and its result or the reason why it has none."""
    ran = [record for record in records if record["status"] not in ("skipped", "blocked")]
    failed = [record for record in ran if has_failed(record)]
    if failed:
        return failed[0]["status"], "\n".join(record["result"] for record in failed)
    if stages.workflow.report is None:
        return "complete", ran[-1]["result"] if ran else None
    run = stages.scope.run
    try:
        text = fill(stages.workflow.report, replace(run.variables, state=state["variables"]))
    except MissingVariables as missing:
        return "impossible", explain_missing(missing)
    return "complete", run.mask(text).rstrip()
