"""graph-nerve undo"""

from argparse import ArgumentParser, Namespace

from graph_nerve.cli import flags
from graph_nerve.cli.printing import print_out


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_run_id(parser)
    summary = "take back only that step's changes and later ones"
    parser.add_argument("--step", type=int, metavar="N", help=summary)
    flags.add_variables(parser)


def main(arguments: Namespace) -> int:
    from graph_nerve.runs.changes import undo_run
    from graph_nerve.store.runs import open_store

    variables = flags.variables_of(arguments)
    with open_store() as store, store.database.hold((stored := store.find(arguments.run)).id):
        undone = undo_run(stored, arguments.step, variables)
    print_out(str(undone))
    return int(bool(undone.refused))
