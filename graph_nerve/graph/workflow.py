"""A workflow's graph: each stage's graph in turn, then the report. A stage counts as one step."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.types import Checkpointer

from graph_nerve.core.changes import SetVariable, patch_of
from graph_nerve.core.events import ActionFinished, ActionStarted
from graph_nerve.core.state import Input, Output, State
from graph_nerve.core.text import as_text
from graph_nerve.core.usage import Usage
from graph_nerve.graph.agent import Agent, usage_of
from graph_nerve.graph.build import Configuration, Graph, compiled
from graph_nerve.graph.children import run_child
from graph_nerve.graph.session import Scope, Session
from graph_nerve.spec.variables import MissingVariables, fill
from graph_nerve.spec.workflow import Workflow


def build_workflow(
    workflow: Workflow,
    stages: Mapping[str, tuple[Agent, Graph]],
    session: Session,
    prompt: str | None,
    checkpointer: Checkpointer,
) -> Graph:
    graph = StateGraph(State, Configuration, input_schema=Input, output_schema=Output)
    for number, (name, (agent, stage)) in enumerate(stages.items(), 1):
        store_to = workflow.tasks[name].store_to
        graph.add_node(name, _stage_node(number, name, agent, stage, store_to, prompt))
    report = "the report" if "report" in stages else "report"
    graph.add_node(report, lambda state: _report(workflow, state, session))
    graph.add_edge(START, next(iter(stages)))
    for name, following in pairwise([*stages, report]):
        graph.add_conditional_edges(name, _went_well, {True: following, False: END})
    graph.add_edge(report, END)
    return compiled(graph, workflow.name, checkpointer)


def _went_well(state: State) -> bool:
    return state["status"] == "running"


def _stage_node(
    number: int, name: str, agent: Agent, stage: Graph, store_to: str | None, prompt: str | None
) -> Any:
    session, key = agent.session, str(number)

    def node(state: State) -> dict[str, Any]:
        before = {**session.variables, **session.unmasked(state, Scope.current())}
        spent = usage_of(state) if number > 1 else Usage()
        try:
            fallback = "" if agent.tasklet.prompt else state["prompt"] or prompt or ""
            task = agent.task(state | State(prompt=fallback))
        except MissingVariables as missing:
            return _never_set(missing) | {"step": number}
        session.emit(ActionStarted(key=key, step=number, name=name, args={}))
        last = run_child(agent, stage, key, spent, task, before)
        complete, usage = last["status"] == "complete", usage_of(last)
        after = last["variables"] | (
            {store_to: as_text(last["result"])} if store_to and complete else {}
        )
        changes = [SetVariable(name=n, value=v) for n, v in after.items() if before.get(n) != v]
        finished = session.emit(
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
        patch, result = patch_of(finished.changes), session.mask(last["result"])
        return patch | {
            "step": number,
            "variables": {**session.variables, **state["variables"], **patch.get("variables", {})},
            "usage": (spent + usage).model_dump(),
            "status": "running" if complete else last["status"],
            "result": result if complete else f"stage {name}: {result}",
        }

    return node


def _report(workflow: Workflow, state: State, session: Session) -> dict[str, Any]:
    if workflow.report is None:
        return {"status": "complete"}
    try:
        values = {**state["variables"], **session.of_this_machine, **session.secrets}
        text = fill(workflow.report, values)
    except MissingVariables as missing:
        return _never_set(missing)
    return {"status": "complete", "result": session.mask(text).rstrip()}


def _never_set(missing: MissingVariables) -> dict[str, Any]:
    names = ", ".join(f"${name}" for name in missing.names)
    return {"status": "impossible", "result": f"no earlier stage set {names}"}
