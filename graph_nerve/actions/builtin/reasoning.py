"""A scratch pad. The latest thoughts stay in the prompt when the history is cut."""

from graph_nerve.actions.action import Args, CallContext, builtin
from graph_nerve.actions.arguments import text
from graph_nerve.core.changes import SetThoughts
from graph_nerve.core.outcome import Outcome

_KEPT = 5


@builtin("thought", thought=text(), affects="state")
def think(args: Args, context: CallContext) -> Outcome:
    """Write down your reasoning before you act."""
    thoughts = [*context.state.get("thoughts", []), args["thought"]][-_KEPT:]
    return Outcome(content="Noted.", changes=[SetThoughts(thoughts=thoughts)])


@builtin(affects="state")
def clear_thoughts(args: Args, context: CallContext) -> Outcome:
    """Discard the reasoning that you wrote down."""
    return Outcome(content="Your thoughts are cleared.", changes=[SetThoughts(thoughts=[])])
