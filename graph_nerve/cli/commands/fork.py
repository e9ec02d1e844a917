"""graph-nerve fork"""

from argparse import ArgumentParser, Namespace

import graph_nerve
from graph_nerve.cli import flags
from graph_nerve.cli.inputs import read_prompt, refuse_unread_input


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_run_id(parser)
    parser.add_argument(
        "--step", type=int, required=True, metavar="N", help="the last step to keep"
    )
    flags.add_message(parser, "a message for the model to read next")
    parser.add_argument("--run-id", metavar="ID", help="choose the new run's id")
    flags.add_options(parser)
    flags.add_outputs(parser)


def main(arguments: Namespace) -> int:
    from graph_nerve.cli.watch import watch_run

    where = {"step": arguments.step, "prompt": read_prompt(arguments), "run_id": arguments.run_id}
    if arguments.prompt:
        refuse_unread_input(arguments)
    options = flags.options_of(arguments) | where
    return watch_run(arguments, lambda **hooks: graph_nerve.fork(arguments.run, **options, **hooks))
