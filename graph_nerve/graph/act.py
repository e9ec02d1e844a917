"""The act node: take one call, get it approved, run it at most once, and report its outcome."""

import time
from itertools import takewhile
from typing import Any

from langchain_core.messages import ToolMessage
from langgraph.types import interrupt

from graph_nerve.core.errors import Halt
from graph_nerve.core.events import ActionFinished, ActionStarted
from graph_nerve.core.outcome import Call, Outcome, Refusal, failure
from graph_nerve.core.state import State
from graph_nerve.core.usage import Usage
from graph_nerve.graph.agent import Agent, usage_of
from graph_nerve.graph.session import Scope
from graph_nerve.prompting.render import clock_line
from graph_nerve.prompting.window import output_budget
from graph_nerve.tools.action import Action, Context
from graph_nerve.tools.builtin.output import shortened

_UNKNOWN = (
    "The run was interrupted while this action was running, and it was not run again. "
    "Its outcome is unknown: check whether it took effect before you repeat it."
)


def act(agent: Agent, state: State) -> dict[str, Any]:
    if not state.get("pending"):
        return {}
    call = state["pending"][0]
    known = agent.session.record.journal(call["key"])
    finished = known if isinstance(known, ActionFinished) else _run(agent, state, call, bool(known))
    outcome = finished.model_dump(include={"content", "error", "changes", "cut"})
    usage = usage_of(state) + finished.usage
    if "time" in agent.tasklet.namespaces and call["name"]:
        outcome["clock"] = clock_line(Scope.current().spent.seconds + usage.seconds)
    return {"outcome": outcome, "usage": usage.model_dump()}


def _run(agent: Agent, state: State, call: Call, was_started: bool) -> ActionFinished:
    session, started = agent.session, time.monotonic()
    action = agent.actions(state).get(call["name"])
    context = _context(agent, state, action)
    if action is None or "problem" in call:
        outcome = failure(call.get("problem", "There is no such action."), "invalid")
    elif was_started and not action.idempotent:
        outcome = failure(_UNKNOWN, "unknown")
    elif action.finishes and _an_earlier_call_failed(state):
        outcome = failure("Not run, because an earlier call of this reply failed.", "skipped")
    else:
        outcome = _permission(agent, call, action, context) or _perform(
            agent, call, action, context
        )
    content = session.mask(outcome.content)
    shown = shortened(content, context)
    finished = ActionFinished(
        key=call["key"],
        name=call["name"],
        content=shown,
        cut=shown != content,
        error=outcome.error,
        changes=[change.masked(session.mask) for change in outcome.changes],
        usage=outcome.usage + Usage(seconds=time.monotonic() - started),
        max_shown_output=action.max_shown_output if action else 256,
        **Scope.current().stamp(state["step"]),
    )
    session.emit(finished)
    return finished


def _context(agent: Agent, state: State, action: Action | None) -> Context:
    session, spent = agent.session, Scope.current().spent + usage_of(state)
    if reason := session.budget.exceeded(Usage(seconds=spent.seconds)):
        raise Halt("limit", reason)
    timeout = (action and action.timeout) or agent.tasklet.timeout
    return Context(
        state=state,
        variables=agent.values(state),
        timeout=min(timeout, session.budget.seconds_left(spent)),
        output_tokens=output_budget(state["model"]["context_window"]),
        stop=session.stop,
        record=session.record,
    )


def _an_earlier_call_failed(state: State) -> bool:
    results = takewhile(lambda message: message.type == "tool", reversed(state["messages"]))
    return any(isinstance(result, ToolMessage) and result.status == "error" for result in results)


def _permission(agent: Agent, call: Call, action: Action, context: Context) -> Outcome | None:
    """None if the call may go ahead."""
    if not action.confirm or agent.session.settings.yes:
        return None
    try:
        command = agent.session.mask(action.describe(call["args"], context))
    except Refusal as refusal:
        return failure(str(refusal), "refused")
    question = {"key": call["key"], "name": call["name"], "command": command}
    answer = interrupt(question | Scope.current().stamp(context.state["step"]))
    if answer is True or str(answer).strip().lower() in ("y", "yes", "approve", "true"):
        return None
    return failure("The user did not allow this call, so it was not run.", "denied")


def _perform(agent: Agent, call: Call, action: Action, context: Context) -> Outcome:
    agent.session.stop.check()
    stamp = Scope.current().stamp(context.state["step"])
    agent.session.emit(
        ActionStarted(key=call["key"], name=call["name"], args=call["args"], **stamp)
    )
    return action.perform(call["args"], context)
