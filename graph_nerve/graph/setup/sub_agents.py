"""Running a tasklet inside a run, as a sub-agent, a judge or a stage.

It is a LangGraph subgraph, so it shares its parent's interrupts, and any checkpointer.
"""

from dataclasses import replace
from typing import cast

from graph_nerve.actions.action import Args, CallContext, Handler
from graph_nerve.actions.task_schemas import bind_inputs
from graph_nerve.agent import Agent
from graph_nerve.context.scope import Scope
from graph_nerve.core.changes import RESULT
from graph_nerve.core.conversation import message_from_user
from graph_nerve.core.events import Gate, Notice, RunFinished, RunStarted
from graph_nerve.core.outcome import Outcome
from graph_nerve.core.state import State, job_handles, usage_of
from graph_nerve.core.text import as_text, make_encodable
from graph_nerve.graph.build import agent_graph
from graph_nerve.graph.gates import check_gate, explain_failed_gate
from graph_nerve.graph.turns import add_turn
from graph_nerve.models.connect import name_of
from graph_nerve.spec.references import MissingVariables, fill
from graph_nerve.spec.tasklet import STDIN

_WANTED = ["status", "result", "usage", "variables", "marks", "window"]


def run_child(agent: Agent, scope: Scope, prompt: str) -> tuple[State, Gate | None]:
    """Runs a child in `scope`.

    Returns its ending with the variables that it set, unmasked, and what came of its gate.
    """
    run, name = scope.run, agent.tasklet.name
    started = run.log.find(RunStarted, scope.key) or scope.emit(
        RunStarted,
        0,
        key=scope.key,
        tasklet=name,
        generator=name_of(agent.generator),
        prompt=prompt,
    )
    attachments = run.config.attachments if agent.role == "stage" else []
    agent, task = agent.at(scope), message_from_user(started.prompt, attachments, started.time)
    given = run.waiting_states.pop(scope.key, None) or add_turn(agent, {}, [task], is_chat=False)
    last = agent_graph().invoke(given, {"run_name": name}, context=agent, output_keys=_WANTED)
    state = cast(State, last)
    if count := run.jobs.remove(job_handles(state)):  # No other agent could read or stop them.
        scope.emit(Notice, 0, level="info", text=f"stopped {count} job(s) that {name} left running")
    if scope.branch:
        run.last_requests.pop((scope.branch.key, *scope.names), None)
    result = state["result"]
    gate = check_gate(agent.tasklet.fail_if, state["status"], result)
    ended = run.log.find(RunFinished, scope.key) or scope.emit(
        RunFinished.of, 0, key=scope.key, status=state["status"], said=result, gate=gate
    )
    if isinstance(result, str):
        result = run.mask.unmask(result, state["marks"].get(RESULT, {}))
    made = replace(scope, inherited={}).variables(state).state
    return state | State(result=result, variables=dict(made)), ended.gate


def sub_agent_handler(agent: Agent) -> Handler:
    tasklet = agent.tasklet
    reads_stdin = any(found.name.upper() == STDIN for found in tasklet.references())

    def handler(args: Args, context: CallContext) -> Outcome:
        named = {name: as_text(value) for name, value in args.items()}
        payload = named.pop("payload", "")
        variables = context.variables.to_pass_on() | named | {STDIN: payload}
        variables |= bind_inputs(tasklet, variables)
        try:
            own = fill(tasklet.prompt or "", replace(context.variables, defined=variables)).strip()
            # Unless the child reads $STDIN, the payload is added to its prompt.
            prompt = own if own and reads_stdin else f"{own}\n\n{payload}".strip()
            assert context.scope
            scope = context.scope.enter(tasklet.name, context.call["key"], usage_of(context.state))
            scope = replace(scope, outer_jobs=(*scope.outer_jobs, *job_handles(context.state)))
            inherited = {name: make_encodable(text) for name, text in variables.items()}
            scope = replace(scope, inherited=inherited)
            state, gate = run_child(agent, scope, prompt or as_text(named))
        except MissingVariables as error:
            return Outcome(content=f"${error.names[0]} is not set yet.", error="refused")
        said, usage = as_text(state["result"]), usage_of(state)
        if gate and not gate.passed:
            content = f"{tasklet.name}: {explain_failed_gate(gate, said)}"
            return Outcome(content=content, error="failed", usage=usage)
        if state["status"] == "complete":
            return Outcome(content=said, usage=usage)
        content = f"{tasklet.name} ended as '{state['status']}': {said}"
        return Outcome(content=content, error="failed", usage=usage)

    return handler
