"""A tasklet's `start_with`: the action that runs before the first request, as part of the task."""

import sys
from dataclasses import replace

from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import ActionFinished
from graph_nerve.core.outcome import Call, Outcome, failure
from graph_nerve.core.state import State, Window, usage_of
from graph_nerve.core.values import is_cut
from graph_nerve.graph.act.hooks import run_after_call
from graph_nerve.graph.act.run_once import perform, run_once
from graph_nerve.graph.agent import Agent


def run_first_action(agent: Agent, state: State, name: str) -> Outcome:
    """Runs the action as the only call of step 0, unless the journal has its outcome.

    Raises `UsageError` if it fails in the run's own tasklet, where nothing else has run yet.
    """
    key = f"{agent.scope.key}0.1"
    call = Call(name=name, args={}, id=key, key=key)
    finished = agent.run.log.find(ActionFinished, key) or _run(agent, state, call)
    outcome = run_after_call(agent, name, call, finished)
    if outcome.error and agent.role == "main":
        raise UsageError(f"{agent.tasklet.name} can't start, as {name} failed: {outcome.content}")
    return outcome


def _run(agent: Agent, state: State, call: Call) -> ActionFinished:
    action = agent.catalog(state)[call["name"]]
    context = agent.call_context(call, action, agent.scope.variables(state), usage_of(state))
    context = replace(context, state=state, step=0, output_tokens=sys.maxsize)

    def attempt() -> Outcome:
        outcome = perform(agent, action, context)
        if outcome.error:
            return outcome
        if is_cut(outcome.output):
            return failure("its output is over 1 MB, too long to be given whole")
        if not outcome.output.strip():
            return failure("it gave no output")
        return Outcome(content=outcome.output, usage=outcome.usage)

    return run_once(agent, action, context, attempt)


def quote_in_task(window: Window, name: str, output: str) -> Window:
    """Puts the output into the first message, which is sent whole or not at all."""
    task, *later = window["messages"]
    content = f"<{name}>\n{output}\n</{name}>\n\n{task.text}"
    return window | {"messages": [task.model_copy(update={"content": content}), *later]}
