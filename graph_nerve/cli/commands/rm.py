"""graph-nerve rm"""

import sys
from argparse import ArgumentParser, Namespace

from graph_nerve.cli import flags


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_run_ids(parser)


def main(arguments: Namespace) -> int:
    from graph_nerve.store.runs import open_store

    with open_store() as store:
        for stored in [store.find(prefix) for prefix in arguments.runs]:
            with store.database.hold(stored.id):
                stored.remove()
            print(f"removed {stored.id}", file=sys.stderr)
    return 0
