"""graph-nerve resume"""

from argparse import ArgumentParser, Namespace

import graph_nerve
from graph_nerve.cli import flags


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_run_id(parser)
    answer = parser.add_mutually_exclusive_group()
    for flag, approved in (("approve", True), ("deny", False)):
        summary = f"{flag} the call that the run is paused on"
        answer.add_argument(
            f"--{flag}", dest="approve", action="store_const", const=approved, help=summary
        )
    flags.add_options(parser)
    flags.add_outputs(parser)


def main(arguments: Namespace) -> int:
    from graph_nerve.cli.watch import watch_run

    options = flags.options_of(arguments) | {"approve": arguments.approve}
    return watch_run(
        arguments, lambda **hooks: graph_nerve.resume(arguments.run, **options, **hooks)
    )
