"""graph-nerve fork"""

from argparse import ArgumentParser, Namespace
from functools import partial

from graph_nerve.cli import flags
from graph_nerve.cli.startup import heavy_imports


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_run_id(parser)
    parser.add_argument(
        "--step", type=int, required=True, metavar="N", help="the last step to keep"
    )
    parser.add_argument("-P", "--prompt", help="an instruction to add")
    parser.add_argument("--run-id", metavar="ID", help="choose the new run's id")
    flags.add_options(parser)
    flags.add_outputs(parser)


def main(arguments: Namespace) -> int:
    with heavy_imports():
        from graph_nerve.cli.attend import attend
        from graph_nerve.runner.fork import fork

    where = {"step": arguments.step, "prompt": arguments.prompt, "run_id": arguments.run_id}
    return attend(arguments, partial(fork, arguments.run, **where, **flags.options_of(arguments)))
