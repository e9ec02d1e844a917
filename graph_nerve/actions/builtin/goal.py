"""What the agent is working toward."""

from graph_nerve.actions.action import Args, CallContext, builtin
from graph_nerve.actions.arguments import text
from graph_nerve.core.changes import SetGoal
from graph_nerve.core.outcome import Outcome


@builtin("goal", goal=text() | {"minLength": 1}, affects="state")
def update_goal(args: Args, context: CallContext) -> Outcome:
    """Replace your goal."""
    return Outcome(content=f"Goal: {args['goal']}", changes=[SetGoal(text=args["goal"])])
