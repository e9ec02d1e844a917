"""graph-nerve resume"""

from argparse import ArgumentParser, Namespace
from functools import partial

from graph_nerve.cli import flags
from graph_nerve.cli.startup import heavy_imports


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
    with heavy_imports():
        from graph_nerve.cli.attend import attend
        from graph_nerve.runner.start import resume

    options = flags.options_of(arguments)
    return attend(arguments, partial(resume, arguments.run, approve=arguments.approve, **options))
