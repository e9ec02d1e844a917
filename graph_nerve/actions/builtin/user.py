"""Asking the user. It pauses the run by a LangGraph interrupt, as an approval does."""

from graph_nerve.actions.action import Args, CallContext, builtin
from graph_nerve.actions.arguments import text
from graph_nerve.core.outcome import Outcome


@builtin("question", question=text() | {"minLength": 1}, affects="state")
def ask_user(args: Args, context: CallContext) -> Outcome:
    """Ask the user for a fact or a decision that you need, and get their answer."""
    assert context.scope
    answer = context.scope.ask_user(args["question"], context.call["key"], context.step)
    return Outcome(content=answer.strip() or "The user gave no answer.")
