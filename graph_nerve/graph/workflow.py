"""A workflow's graph: each stage's graph in turn, then the report. A stage counts as one step."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.types import Checkpointer

from graph_nerve.core.changes import SetVariable, merge, to_state_update
from graph_nerve.core.events import ActionFinished, ActionStarted
from graph_nerve.core.state import Output, State, TaskInput, usage_of
from graph_nerve.core.text import as_text
from graph_nerve.core.usage import Usage
from graph_nerve.graph.agent import Agent
from graph_nerve.graph.build import Graph, GraphContext, build_agent_graph, compile_graph
from graph_nerve.graph.sub_agents import run_child
from graph_nerve.runtime.context import RunContext
from graph_nerve.spec.references import MissingVariables, fill
from graph_nerve.spec.workflow import Workflow


def build_workflow(
    workflow: Workflow,
    stages: Mapping[str, Agent],
    run: RunContext,
    prompt: str | None,
    checkpointer: Checkpointer,
) -> Graph:
    graph = StateGraph(State, GraphContext, input_schema=TaskInput, output_schema=Output)
    for number, (name, agent) in enumerate(stages.items(), 1):
        store_to = workflow.tasks[name].store_to
        graph.add_node(name, _stage_node(number, name, agent, store_to, prompt))
    report = "the report" if "report" in stages else "report"
    graph.add_node(report, lambda state: _report(workflow, state, run))
    graph.add_edge(START, next(iter(stages)))
    for name, following in pairwise([*stages, report]):
        graph.add_conditional_edges(name, _should_continue, {True: following, False: END})
    graph.add_edge(report, END)
    return compile_graph(graph, workflow.name, checkpointer)


def _should_continue(state: State) -> bool:
    return state["status"] == "running"


def _stage_node(
    number: int, name: str, agent: Agent, store_to: str | None, prompt: str | None
) -> Any:
    run, key, stage = agent.run, str(number), build_agent_graph(agent)

    def node(state: State) -> dict[str, Any]:
        before = agent.variables(state).to_pass_on()
        spent = usage_of(state) if number > 1 else Usage()
        try:
            fallback = "" if agent.tasklet.prompt else state["prompt"] or prompt or ""
            task = agent.task(state | State(prompt=fallback))
        except MissingVariables as missing:
            return _end_on_missing(missing) | {"step": number}
        run.emit(ActionStarted(key=key, step=number, name=name, args={}))
        last = run_child(agent, stage, key, spent, task, before)
        complete, usage = last["status"] == "complete", usage_of(last)
        after = last["variables"] | (
            {store_to: as_text(last["result"])} if store_to and complete else {}
        )
        changes = [SetVariable(name=n, value=v) for n, v in after.items() if before.get(n) != v]
        finished = run.emit(
            ActionFinished(
                key=key,
                step=number,
                name=name,
                content=as_text(last["result"]),
                error=None if complete else "failed",
                changes=[*changes],
                nested_usage=usage,
            )
        )
        patch, result = to_state_update(finished.changes), run.mask(last["result"])
        return patch | {
            "step": number,
            "variables": merge(
                run.variables.inputs, [state["variables"], patch.get("variables", {})]
            ),
            "usage": (spent + usage).model_dump(),
            "status": "running" if complete else last["status"],
            "result": result if complete else f"stage {name}: {result}",
        }

    return node


def _report(workflow: Workflow, state: State, run: RunContext) -> dict[str, Any]:
    if workflow.report is None:
        return {"status": "complete"}
    try:
        text = fill(workflow.report, replace(run.variables, state=state["variables"]))
    except MissingVariables as missing:
        return _end_on_missing(missing)
    return {"status": "complete", "result": run.mask(text).rstrip()}


def _end_on_missing(missing: MissingVariables) -> dict[str, Any]:
    names = ", ".join(f"${name}" for name in missing.names)
    return {"status": "impossible", "result": f"no earlier stage set {names}"}
