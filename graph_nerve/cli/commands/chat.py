"""graph-nerve chat"""

from argparse import ArgumentParser, Namespace

from graph_nerve.cli import flags
from graph_nerve.cli.inputs import ask_for_variables
from graph_nerve.core.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_tasklet(parser)
    parser.add_argument("-P", "--prompt", help="your first message")
    flags.add_attach(parser)
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--resume", metavar="RUN", help="reopen a stored run, and go on talking")
    summary = "reopen the chat that was last used in this folder"
    which.add_argument("-c", "--continue", dest="latest", action="store_true", help=summary)
    which.add_argument("--run-id", metavar="ID", help="choose the run's id")
    flags.add_options(parser)


def main(arguments: Namespace) -> int:
    from graph_nerve.cli.terminal import can_ask

    if not can_ask() or "-" in (arguments.prompt, *arguments.attach):
        raise UsageError("chat needs a terminal on stdin: in a script, use `run` and `resume -P`")
    from graph_nerve.cli.chat.loop import chat
    from graph_nerve.runs.conversation import find_latest_chat
    from graph_nerve.spec.load import load

    name = flags.tasklet_of(arguments, "assistant")
    if arguments.latest:
        is_named = name in (arguments.tasklet, *arguments.words)
        run_id = find_latest_chat(load(name).name if is_named else None)
        return chat(None, run_id, arguments.prompt, flags.options_of(arguments))
    if arguments.resume and name != "assistant":
        raise UsageError("a stored run keeps its tasklet: pass only --resume")
    tasklet, options = None if arguments.resume else load(name), flags.options_of(arguments)
    if tasklet:
        ask_for_variables(tasklet, options["variables"], own_prompt=False)
    return chat(tasklet, arguments.resume or arguments.run_id, arguments.prompt, options)
