"""graph-nerve runs"""

import sys
from argparse import ArgumentParser, Namespace
from itertools import islice

from graph_nerve.cli import flags
from graph_nerve.cli.printing import print_json
from graph_nerve.core.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--last", type=int, metavar="N", help="only the latest N (default: all)")
    flags.add_filters(parser)
    flags.add_json(parser)


def main(arguments: Namespace) -> int:
    from graph_nerve.store.runs import open_store
    from graph_nerve.views.text import format_runs

    if arguments.last is not None and arguments.last < 1:
        raise UsageError("--last must be 1 or more: leave it out to list every run")
    with open_store() as store:
        runs = list(islice(store.list_runs(arguments.status, arguments.tasklet), arguments.last))
    if arguments.json:
        print_json(runs)
    elif not runs and (arguments.status or arguments.tasklet):
        print("No run matches.", file=sys.stderr)
    elif not runs:
        print("There are no runs yet. Try: graph-nerve run demo", file=sys.stderr)
    else:
        print(format_runs(runs))
    return 0
