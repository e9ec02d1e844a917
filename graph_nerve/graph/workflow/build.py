"""A workflow's graph: a node for each stage, an edge for each need, and last the report."""

from collections.abc import Callable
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
from graph_nerve.graph.workflow.stage import Stages, WorkflowState, add_up, has_ended, has_failed
from graph_nerve.graph.workflow.stage_run import explain_missing
from graph_nerve.spec.references import MissingVariables, fill
from graph_nerve.spec.workflow import Workflow

FindStages = Callable[[WorkflowState, Runtime[Any]], Stages]


class StageShape(NamedTuple):
    """All that a workflow's graph needs to know of a stage."""

    name: str
    needs: tuple[str, ...]
    follows_above: bool
    loops: bool
    has_items: bool
    has_agent: bool


def shape_of(workflow: Workflow) -> tuple[StageShape, ...]:
    return tuple(
        StageShape(
            name,
            workflow.needs[name],
            workflow.is_list and not stage.needs,
            bool(stage.until),
            bool(stage.for_each),
            not stage.tool,
        )
        for name, stage in workflow.tasks.items()
    )


@lru_cache(maxsize=64)
def workflow_graph(shape: tuple[StageShape, ...]) -> Graph:
    """Returns the graph of the stored runs of any workflow with this shape."""
    graph = add_stages(StateGraph(WorkflowState), shape, lambda state, runtime: runtime.context)
    return graph.compile().with_config(NO_RECURSION_LIMIT, max_concurrency=len(shape) + 2)


def add_stages(
    graph: StateGraph[Any, Any, Any, Any], shape: tuple[StageShape, ...], find: FindStages
) -> StateGraph[Any, Any, Any, Any]:
    """Wires the stages. `find` gives each node the workflow and its agents."""
    names = [stage.name for stage in shape]
    begin, report = (_find_free_name(name, names) for name in ("begin", "report"))
    if all(stage.follows_above and not stage.loops for stage in shape):
        begin = START
    else:  # Joins and loops read the records, which an earlier run on this thread may have left.
        graph.add_node(begin, lambda state: {"stages": Overwrite({}), "step": 0})
        graph.add_edge(START, begin)
    # Mermaid can't draw two subgraphs of one name.
    items = (_find_free_name(f"item {n}" if n > 1 else "item", names) for n in count(1))
    for stage in shape:
        inner = agent_graph() if stage.has_agent else None
        subgraph = fan_out_graph(next(items), inner) if stage.has_items else inner
        graph.add_node(stage.name, _make_node(stage, subgraph, find))
        if not stage.needs:
            graph.add_edge(begin, stage.name)
    for name, needs, _, loops, *_ in shape:
        following = [other.name for other in shape if name in other.needs] or [report]
        if loops or needs[1:]:
            targets = [*following, *[name] * loops]
            graph.add_conditional_edges(name, _make_router(name, following), targets)
        else:
            for other in following:
                graph.add_edge(name, other)
    graph.add_node(report, lambda state, runtime: _report(find(state, runtime), state))
    graph.add_edge(report, END)
    return graph


def _find_free_name(name: str, taken: list[str]) -> str:
    return _find_free_name(f"the {name}", taken) if name in taken else name


def _make_node(stage: StageShape, subgraph: Graph | None, find: FindStages) -> Any:
    def run_stage(state: WorkflowState, runtime: Runtime[Any]) -> dict[str, Any]:
        items = subgraph if stage.has_items else None  # LangGraph draws what a closure holds.
        return find(state, runtime).run(stage.name, items, state)

    return run_stage


def _make_router(name: str, following: list[str]) -> Any:
    """Routes a loop or a join. LangGraph's own join would go on after a loop's first round."""

    def route(state: WorkflowState) -> list[str]:
        if has_ended(name, state["stages"]):
            return following
        return [name] if name in state["stages"] else []

    return route


def _report(stages: Stages, state: WorkflowState) -> dict[str, Any]:
    """Ends the workflow once every stage has ended. A stage's failed gate stands for its own."""
    names, records, run = stages.workflow.tasks, state["stages"], stages.scope.run
    if not all(has_ended(name, records) for name in names):
        return {}
    ending = _sum_up(stages, state)
    if gate := check_gate(run.config.fail_if, ending["status"], ending["result"]):
        return ending | {"gate": gate.model_dump()}
    failed_gates = (records[name].get("failed_gate") for name in names)
    return ending | {"gate": next(filter(None, failed_gates), None)}


def _sum_up(stages: Stages, state: WorkflowState) -> dict[str, Any]:
    workflow, records = stages.workflow, state["stages"]
    ran = [records[name] for name in workflow.tasks if name in records]
    ran = [one for one in ran if one["status"] not in ("skipped", "blocked")]
    usage = {"usage": add_up(records.values()).model_dump()}
    if failed := list(filter(has_failed, ran)):
        reason = "\n".join(one["result"] for one in failed)
        return {"status": failed[0]["status"], "result": reason, **usage}
    if workflow.report is None:
        return {"status": "complete", "result": ran[-1]["result"] if ran else None, **usage}
    try:
        text = fill(workflow.report, replace(stages.scope.run.variables, state=state["variables"]))
    except MissingVariables as missing:
        return {"status": "impossible", "result": explain_missing(missing), **usage}
    return {"status": "complete", "result": stages.scope.run.mask(text).rstrip(), **usage}
