"""Running a stored run's graph. It has no checkpoints: the graph takes its steps again from the
start, and the journal gives it every reply and outcome that there has been."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from langchain_core.messages import convert_to_messages
from langchain_core.runnables import RunnableConfig

from graph_nerve.core import events
from graph_nerve.core.state import State
from graph_nerve.graph.agent import Agent
from graph_nerve.graph.build import agent_graph
from graph_nerve.graph.conversation import message_from_user, stopped_reply
from graph_nerve.graph.update_state import apply_changes
from graph_nerve.graph.workflow.build import shape_of, workflow_graph
from graph_nerve.graph.workflow.stage import Stages
from graph_nerve.runner.stored.interrupts import Responder
from graph_nerve.runtime.backlog import Interlude
from graph_nerve.runtime.branches import Branch
from graph_nerve.runtime.context import RunContext
from graph_nerve.runtime.scope import Scope
from graph_nerve.spec.workflow import Workflow


class AgentDriver:
    """Drives a tasklet's graph, and keeps its state from one turn to the next."""

    def __init__(self, agent: Agent) -> None:
        self._agent = replace(agent, is_chat=agent.run.config.is_chat)
        self._ended: tuple[State, int] | None = None
        """The state after the last turn, and how many interludes it has had."""

    def drive(self, responder: Responder, started: float) -> State:
        """Returns the state in which the run ends. Raises `Halt` if it stops before that."""
        run, config = self._agent.run, self._agent.run.config
        first = message_from_user(config.prompt, config.attachments, started)
        messages: Any = [*convert_to_messages(config.history), first]
        waiting = run.backlog.waiting
        (state, taken), self._ended = self._ended or (State(messages=messages), 0), None
        for _ in range(taken):
            waiting.popleft()
        must_run = not taken and "status" not in state
        while must_run or waiting:
            if not must_run:
                interlude, taken = waiting.popleft()[1], taken + 1
                state = _apply(interlude, state)
                if interlude.type == "model_replied":  # The message that follows goes in with it.
                    continue
                if state["status"] != "running" and interlude.type != "user_message":
                    continue
            last = agent_graph().invoke(state, _own_thread(run), context=self._agent)
            if must_run := "__interrupt__" in last:
                responder.respond(last.pop("__interrupt__"))
            state = cast(State, last)
        self._ended = state, taken
        return state


class WorkflowDriver:
    """Drives a workflow's graph. After each answer it starts again, and skips what is done."""

    def __init__(self, workflow: Workflow, agents: Mapping[str, Agent], run: RunContext) -> None:
        self._stages, self._graph = (
            Stages(workflow, agents, Scope(run)),
            workflow_graph(shape_of(workflow)),
        )

    def drive(self, responder: Responder, started: float) -> State:
        while interrupts := (state := self._run()).get("__interrupt__"):
            responder.respond(interrupts)
        return cast(State, state)

    def _run(self) -> Any:
        stages, scope = self._stages, self._stages.scope

        def invoke() -> Any:
            given, config = {"prompt": scope.run.config.prompt}, _own_thread(scope.run)
            return self._graph.invoke(
                given, config, context=stages, output_keys=["status", "result", "gate"]
            )

        if stages.workflow.is_list:
            return invoke()
        group = scope.make_group()
        stages = replace(stages, scope=replace(scope, branch=Branch("", group, group.stop)))
        return group.supervise(invoke)


def _own_thread(run: RunContext) -> RunnableConfig:
    """With a thread's id, it is not taken for a subgraph of any graph that the caller is in."""
    return {"run_name": run.config.tasklet.name, "configurable": {"thread_id": run.id}}


def _apply(interlude: Interlude, state: State) -> State:
    if isinstance(interlude, events.UserMessage):
        said = interlude.text, interlude.attachments, interlude.time
        message = message_from_user(*said, steers=interlude.steers)
        return state | {"messages": [*state["messages"], message]}
    if isinstance(interlude, events.ModelReplied):
        return state | {"messages": [*state["messages"], stopped_reply(interlude.text)]}
    if isinstance(interlude, events.StateEdited):
        return apply_changes(state, interlude.changes)
    # A fork goes on, even from the step at which its original ended.
    return state | State(status="running", streaks=state["streaks"] | {"repeats": 0, "invalid": 0})
