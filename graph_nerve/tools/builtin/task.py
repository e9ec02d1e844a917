"""Ending the run."""

from graph_nerve.core.changes import Finish
from graph_nerve.core.outcome import Outcome
from graph_nerve.tools.action import Args, Context, builtin
from graph_nerve.tools.arguments import text


@builtin("result", result=text("The answer, or what was done.") | {"default": ""}, finishes=True)
def task_complete(args: Args, context: Context) -> Outcome:
    """Finish, once the task is really done."""
    finish = Finish(status="complete", result=args.get("result", ""))
    return Outcome(content="The task is complete.", changes=[finish])


@builtin("reason", reason=text("What stands in the way.") | {"default": ""})
def task_impossible(args: Args, context: Context) -> Outcome:
    """Give up, if the task can't be done."""
    finish = Finish(status="impossible", result=args.get("reason", ""))
    return Outcome(content="The task was given up.", changes=[finish])
