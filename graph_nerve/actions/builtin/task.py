"""Ending the run."""

from graph_nerve.actions.action import Action, Args, CallContext, builtin
from graph_nerve.actions.arguments import text
from graph_nerve.core.changes import Finish
from graph_nerve.core.outcome import Outcome


@builtin("result", result=text() | {"default": ""}, ends="complete", affects="state")
def task_complete(args: Args, context: CallContext) -> Outcome:
    """End the finished task with your answer."""
    finish = Finish(status="complete", result=_or_last_text(args.get("result", ""), context))
    return Outcome(content="The task is complete.", changes=[finish])


@builtin("reason", reason=text() | {"default": ""}, ends="impossible", affects="state")
def task_impossible(args: Args, context: CallContext) -> Outcome:
    """Give up the task."""
    finish = Finish(status="impossible", result=_or_last_text(args.get("reason", ""), context))
    return Outcome(content="The task was given up.", changes=[finish])


def takes_last_text(action: Action) -> bool:
    """Checks for one of these endings, unchanged. A typed result must come as an argument."""
    definitions = task_complete.definition, task_impossible.definition
    return action.namespace == "task" and action.definition in definitions


def _or_last_text(argument: object, context: CallContext) -> object:
    """Returns the argument, or if it is empty, the text that the model last wrote."""
    return context.state.get("streaks", {}).get("text", "") if argument == "" else argument
