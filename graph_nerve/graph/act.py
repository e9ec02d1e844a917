"""The act node: take one call, get it approved, run it at most once, and report its outcome."""

import time
from dataclasses import replace
from itertools import takewhile
from typing import Any

from langchain_core.messages import ToolMessage

from graph_nerve.core.changes import patch_of
from graph_nerve.core.events import ActionFinished, ActionStarted
from graph_nerve.core.outcome import SHOWN_OUTPUT, Call, Outcome, failure
from graph_nerve.core.state import State
from graph_nerve.core.usage import Usage
from graph_nerve.graph.agent import Agent, usage_of
from graph_nerve.graph.approval import objection
from graph_nerve.graph.deltas import Deltas
from graph_nerve.graph.evaluator import evaluator_action
from graph_nerve.graph.session import Scope
from graph_nerve.graph.text_reply import outcome_of_text
from graph_nerve.prompting.render import clock_line
from graph_nerve.tools.action import Action, Context
from graph_nerve.tools.builtin.output import shortened
from graph_nerve.tools.chains import continued
from graph_nerve.tools.structured import conformed

_FOR_THE_STATE = {"content", "error", "changes", "cut", "pictures", "show_pictures", "then"}
_UNKNOWN = (
    "The run was interrupted while this action was running, and it was not run again. "
    "Its outcome is unknown: check whether it took effect before you repeat it."
)


def act(agent: Agent, state: State) -> dict[str, Any]:
    if not state.get("pending"):
        return {}
    call = state["pending"][0]
    action = agent.actions(state, hidden=True).get(call["name"])
    finished = _once(agent, state, call, action)
    outcome = finished.model_dump(include=_FOR_THE_STATE)
    usage = usage_of(state) + finished.usage + (finished.nested_usage or Usage())
    if agent.tasklet.evaluator and not finished.then:
        check = Call(name="evaluator", args={}, key=f"{call['key']}.evaluator")
        verdict = _once(agent, state, check, evaluator_action(agent, finished))
        outcome["content"] = "\n\n".join(filter(None, [finished.content, verdict.content]))
        outcome["changes"] += verdict.model_dump()["changes"]
        usage += verdict.usage
    if "time" in agent.tasklet.namespaces and call["name"]:
        outcome["clock"] = clock_line(Scope.current().spent.seconds + usage.seconds)
    return {"outcome": outcome, "usage": usage.model_dump()}


def _once(agent: Agent, state: State, call: Call, action: Action | None) -> ActionFinished:
    """The call's outcome: from the journal if it is there, else by running it."""
    session, started = agent.session, time.monotonic()
    known = session.record.journal(call["key"])
    if isinstance(known, ActionFinished):
        return known
    context = agent.context(state, action)
    outcome = _attempt(agent, call, action, context, was_started=bool(known))
    outcome = outcome.within_limit(session.mask)
    outcome, link = continued(call, outcome, action, agent.actions(state, hidden=True))
    outcome = _vetted(outcome, agent, call, state)
    content = session.mask(outcome.content)  # Before it is cut, or saved as a file.
    shown = shortened(content, context)
    finished = ActionFinished(
        key=call["key"],
        name=call["name"],
        content=shown,
        then=link,
        cut=shown != content,
        changes=outcome.changes,
        usage=Usage(seconds=max(time.monotonic() - started - outcome.usage.seconds, 0)),
        nested_usage=outcome.usage if outcome.usage.requests else None,
        max_shown_output=action.max_shown_output if action else SHOWN_OUTPUT,
        **outcome.model_dump(include={"error", "pictures", "show_pictures"}),
        **Scope.current().stamp(state["step"]),
    )
    return session.emit(finished)


def _an_earlier_call_failed(state: State) -> bool:
    results = takewhile(lambda message: message.type == "tool", reversed(state["messages"]))
    return any(isinstance(result, ToolMessage) and result.status == "error" for result in results)


def _attempt(
    agent: Agent, call: Call, action: Action | None, context: Context, *, was_started: bool
) -> Outcome:
    session, state = agent.session, context.state
    if "problem" in call:
        return failure(call["problem"], "invalid")
    if not call["name"]:
        is_evaluated = bool(agent.tasklet.evaluator)
        return outcome_of_text(state["progress"], agent.actions(state), is_evaluated=is_evaluated)
    if action is None:
        return failure("There is no such action now.")
    if was_started and not action.may_repeat(call["args"]):
        return failure(_UNKNOWN, "unknown")
    if (action.ends == "complete" or action.completes) and _an_earlier_call_failed(state):
        return failure("Not run, because an earlier call of this reply failed.", "skipped")
    if refusal := objection(agent, call, action, context):
        return refusal
    session.stop.check()
    stamp = Scope.current().stamp(state["step"])
    session.emit(ActionStarted(key=call["key"], name=call["name"], args=call["args"], **stamp))
    if not session.on_delta:
        return action.perform(call["args"], context)
    deltas = Deltas(session, key=call["key"], **stamp)
    outcome = action.perform(call["args"], replace(context, on_output=deltas))
    deltas.finish()
    return outcome


def _vetted(outcome: Outcome, agent: Agent, call: Call, state: State) -> Outcome:
    """Takes a completion back if it follows a failure, or if its result has the wrong shape."""
    completes = patch_of(outcome.changes).get("status") == "complete"
    by_the_model = "id" in call  # The evaluator's word stands.
    if completes and by_the_model and _an_earlier_call_failed(state):
        note = "The task is not complete, because an earlier call of this reply failed."
        return Outcome(content=f"{outcome.content}\n{note}", usage=outcome.usage)
    return conformed(outcome, agent.tasklet.output) if agent.tasklet.output else outcome
