"""graph-nerve rm"""

import sys
from argparse import ArgumentParser, Namespace


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("runs", nargs="+", metavar="RUN", help="ids, or unique prefixes of them")


def main(arguments: Namespace) -> int:
    from graph_nerve.store.runs import open_store

    with open_store() as store:
        for stored in [store.find(prefix) for prefix in arguments.runs]:
            with store.database.hold(stored.id):
                stored.remove()
            print(f"removed {stored.id}", file=sys.stderr)
    return 0
