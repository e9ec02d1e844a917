"""graph-nerve diff"""

from argparse import ArgumentParser, Namespace

from graph_nerve.cli import flags
from graph_nerve.cli.printing import print_err, print_out


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_run_id(parser)


def main(arguments: Namespace) -> int:
    from graph_nerve.runs.changes import NO_CHANGES, NOT_COVERED, diff_run
    from graph_nerve.store.runs import open_store

    with open_store() as store:
        diff = diff_run(store.find(arguments.run))
    if diff:
        print_out(diff.replace("\r\n", "\n").removesuffix("\n"))
    else:
        print_err(NO_CHANGES)
    print_err(NOT_COVERED)
    return 0
