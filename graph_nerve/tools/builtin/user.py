"""Asking the user. It pauses the run by a LangGraph interrupt, as an approval does."""

from langgraph.types import interrupt

from graph_nerve.core.outcome import Outcome
from graph_nerve.core.text import as_text
from graph_nerve.runtime.scope import Scope
from graph_nerve.tools.action import Args, CallContext, builtin
from graph_nerve.tools.arguments import text


@builtin("question", question=text() | {"minLength": 1})
def ask_user(args: Args, context: CallContext) -> Outcome:
    """Ask the user for a fact or a decision that you need, and get their answer."""
    place = Scope.current().stamp(context.state["step"])
    answer = interrupt({"key": context.call["key"], "question": args["question"], **place})
    return Outcome(content=as_text(answer).strip() or "The user gave no answer.")
