"""graph-nerve resume"""

from argparse import ArgumentParser, Namespace
from typing import Any

import graph_nerve
from graph_nerve.cli import flags
from graph_nerve.cli.inputs import read_prompt, refuse_unread_input


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_run_id(parser)
    answer = parser.add_mutually_exclusive_group()
    for flag, approved in (("approve", True), ("deny", False)):
        summary = f"{flag} the call that the run is paused on"
        answer.add_argument(
            f"--{flag}", dest="approve", action="store_const", const=approved, help=summary
        )
    summary = "the call to approve or deny, if several wait (default: the first)"
    parser.add_argument("--call", metavar="KEY", help=summary)
    flags.add_message(parser, "the answer to its question, or else your next message")
    flags.add_options(parser)
    flags.add_outputs(parser)


def main(arguments: Namespace) -> int:
    from graph_nerve.cli.watch import watch_run

    options: dict[str, Any] = flags.options_of(arguments) | {
        "approve": arguments.approve,
        "call": arguments.call,
        "prompt": read_prompt(arguments),
    }
    if arguments.prompt:
        refuse_unread_input(arguments)
    return watch_run(
        arguments, lambda **hooks: graph_nerve.resume(arguments.run, **options, **hooks)
    )
