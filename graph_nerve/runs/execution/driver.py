"""Running a stored run's graph, which has no checkpoints.

In a new process the graph takes its steps again from the start, and the journal gives it every
edit, reply and outcome that there has been.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from langchain_core.messages import AnyMessage, convert_to_messages
from langchain_core.runnables import RunnableConfig

from graph_nerve.agent import Agent
from graph_nerve.context.branches import Branch
from graph_nerve.context.run import RunContext
from graph_nerve.context.scope import Scope
from graph_nerve.core import events
from graph_nerve.core.conversation import message_from_user, new_id, stopped_reply
from graph_nerve.core.state import State, WholeConversation
from graph_nerve.graph.build import agent_graph
from graph_nerve.graph.turns import add_turn
from graph_nerve.graph.update_state import apply_changes
from graph_nerve.graph.workflow.build import shape_of, workflow_graph
from graph_nerve.graph.workflow.stage import Progress, Stages
from graph_nerve.runs.execution.interrupts import Responder
from graph_nerve.spec.workflow import Workflow


class AgentDriver:
    """Drives a tasklet's graph, and keeps its state from one turn to the next."""

    def __init__(self, agent: Agent) -> None:
        self._agent = agent
        self._last_turn: State | None = None
        """The state in which the last turn ended. None if it was stopped midway."""

    @property
    def has_state(self) -> bool:
        return self._last_turn is not None

    def drive(self, responder: Responder) -> State:
        """Returns the state in which the run ends. Raises `Halt` if it stops before that."""
        journal = self._agent.run.journal
        state = self._last_turn
        self._last_turn = None
        if state is None:
            state = self._run_graph(self._add_turn(State(), self._first_messages()), responder)
        while journal.interludes:  # The graph has stopped where the next one belongs.
            state = self._apply_interlude(state)
            if state["status"] == "running":
                state = self._run_graph(state, responder)
        journal.require_no_step_after("", state["step"])
        self._last_turn = state
        return state

    def _run_graph(self, state: State, responder: Responder) -> State:
        """Runs until the task ends or an interlude is due, and has each interrupt answered."""
        while True:
            graph_input = {**state, "messages": WholeConversation(state["messages"])}
            output = agent_graph().invoke(
                graph_input, _own_thread(self._agent.run), context=self._agent
            )
            interrupts = output.pop("__interrupt__", None)
            state = cast(State, output)
            if not interrupts:
                return state
            responder.respond(interrupts)

    def _first_messages(self) -> list[AnyMessage]:
        run = self._agent.run
        history: list[Any] = convert_to_messages(run.config.history)
        for message in history:
            message.id = new_id()
        task = message_from_user(run.config.prompt, run.config.attachments, run.journal.started)
        return [*history, task]

    def _add_turn(self, state: State, messages: list[AnyMessage]) -> State:
        return add_turn(self._agent, state, messages, is_chat=self._agent.run.config.is_chat)

    def _apply_interlude(self, state: State) -> State:
        interludes = self._agent.run.journal.interludes
        _, interlude = interludes.popleft()
        messages: list[AnyMessage] = []
        if isinstance(interlude, events.ModelReplied):  # It goes in with the message after it.
            messages.append(stopped_reply(interlude.text))
            _, interlude = interludes.popleft()
        if isinstance(interlude, events.UserMessage):
            message = message_from_user(
                interlude.text, interlude.attachments, interlude.time, steers=interlude.steers
            )
            messages.append(message)
            return self._add_turn(state, messages)
        if isinstance(interlude, events.StateEdited):
            return apply_changes(state, interlude.changes)
        # A fork goes on, even from the step at which its original ended.
        streaks = state["streaks"] | {"repeats": 0, "invalid": 0}
        return state | State(status="running", streaks=streaks)


class WorkflowDriver:
    """Drives a workflow's graph. After each answer it goes on at the stages that waited."""

    has_state = False

    def __init__(self, workflow: Workflow, agents: Mapping[str, Agent], run: RunContext) -> None:
        self._workflow = workflow
        self._agents = agents
        self._run = run
        self._graph = workflow_graph(shape_of(workflow))

    def drive(self, responder: Responder) -> State:
        progress = Progress()
        while True:
            output = self._run_graph(progress)
            interrupts = output.get("__interrupt__")
            if not interrupts:
                return cast(State, output)
            responder.respond(interrupts)

    def _run_graph(self, progress: Progress) -> Any:
        state = progress.state or {"prompt": self._run.config.prompt}

        def invoke(scope: Scope) -> Any:
            return self._graph.invoke(
                state,
                _own_thread(self._run),
                context=Stages(self._workflow, self._agents, scope, progress),
                output_keys=["status", "result", "gate"],
            )

        scope = Scope(self._run)
        if self._workflow.is_list:
            return invoke(scope)
        group = scope.make_group()
        branch = Branch("", group, group.stop)
        return group.supervise(lambda: invoke(replace(scope, branch=branch)))


def _own_thread(run: RunContext) -> RunnableConfig:
    """Gives the graph its own thread id, or LangGraph would make it a subgraph of a caller's."""
    return {"run_name": run.config.tasklet.name, "configurable": {"thread_id": run.id}}
