"""Waiting. With this namespace the model is also told the time."""

from graph_nerve.actions.action import Args, CallContext, builtin
from graph_nerve.core.outcome import Outcome, failure


@builtin("seconds", seconds={"type": "number", "minimum": 0}, polls=True, affects="state")
def wait(args: Args, context: CallContext) -> Outcome:
    """Wait before checking again."""
    seconds = min(args["seconds"], context.timeout)
    context.stop.sleep(seconds)
    if seconds < args["seconds"]:
        return failure(f"Waited only {seconds:g} s, the time limit of one action.", "timeout")
    return Outcome(content=f"Waited {seconds:g} s.")
