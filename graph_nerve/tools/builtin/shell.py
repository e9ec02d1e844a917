"""Any shell command, with a person's approval."""

from graph_nerve.core.outcome import Outcome
from graph_nerve.spec.references import fill_all
from graph_nerve.tools.action import Args, CallContext, builtin
from graph_nerve.tools.arguments import text
from graph_nerve.tools.command import execute, format_env, process_outcome


@builtin(
    "command",
    command=text(),
    confirm=True,
    idempotent=False,
    runs_command=True,
    preview=lambda args, context: format_env(context.workspace.env, {}, context) + args["command"],
)
def shell(args: Args, context: CallContext) -> Outcome:
    """Run a shell command on this machine and get its output."""
    words, place = ["/bin/sh", "-c", "--", args["command"]], context.workspace
    env = fill_all(place.env, context.variables)
    return process_outcome(execute(words, place.folder, env, context), context)
