"""Asking a person before an action runs, by a LangGraph interrupt, which every front end gets."""

from langgraph.types import interrupt

from graph_nerve.core.outcome import Call, Outcome, Refusal, failure, is_yes
from graph_nerve.graph.session import Scope, Session
from graph_nerve.tools.action import Action, Context


def objection(session: Session, call: Call, action: Action, context: Context) -> Outcome | None:
    """None if the call may go ahead."""
    if not action.confirm or session.settings.yes:
        return None
    try:
        command = session.mask(action.describe(call["args"], context))
    except Refusal as refusal:
        return failure(str(refusal), "refused")
    question = {"key": call["key"], "name": call["name"], "command": command}
    if is_yes(interrupt(question | Scope.current().stamp(context.state["step"]))):
        return None
    return failure("The user did not allow this call, so it was not run.", "denied")
