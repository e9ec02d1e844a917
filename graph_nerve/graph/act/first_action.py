"""A tasklet's `start_with`: the action that runs before the first request, as part of the task."""

import sys
from dataclasses import replace

from graph_nerve.agent import Agent
from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import ActionFinished
from graph_nerve.core.outcome import Call, Outcome, failure
from graph_nerve.core.state import State, Window, end_with, usage_of
from graph_nerve.core.values import MAX_INPUT_BYTES, is_cut
from graph_nerve.graph.act.hooks import run_after_call
from graph_nerve.graph.act.run_once import perform, run_once


def run_first_action(agent: Agent, state: State, call: Call) -> State:
    """Makes the only call of step 0, and returns the update that puts its output into the task.

    Raises `UsageError` if it fails in the run's own tasklet, where nothing else has run yet.
    """
    key, name = call["key"], call["name"]
    finished = agent.run.log.find(ActionFinished, key) or _run(agent, state, call)
    outcome = run_after_call(agent, name, call, finished)
    if outcome.error and agent.role == "main":
        raise UsageError(f"{agent.tasklet.name} can't start, as {name} failed: {outcome.content}")
    if outcome.error:
        return end_with("impossible", outcome.content) | State(pending=[])
    opening = f"<{name}>\n{outcome.content}\n</{name}>"
    return State(window=Window(opening=opening), pending=[], outcomes=[Outcome().to_state()])


def _run(agent: Agent, state: State, call: Call) -> ActionFinished:
    action = agent.catalog(state)[call["name"]]
    context = agent.call_context(call, action, agent.scope.variables(state), usage_of(state))
    context = replace(
        context, state=state, step=0, output_tokens=sys.maxsize, output_bytes=MAX_INPUT_BYTES
    )

    def attempt() -> Outcome:
        outcome = perform(agent, action, context)
        if outcome.error:
            return outcome
        if is_cut(outcome.output):
            return failure("its output is over 20 MB, too long to be given whole")
        if not outcome.output.strip():
            return failure("it gave no output")
        return Outcome(content=outcome.output, usage=outcome.usage)

    return run_once(agent, action, context, attempt)
