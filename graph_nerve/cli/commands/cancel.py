"""graph-nerve cancel"""

import sys
from argparse import ArgumentParser, Namespace

from graph_nerve.cli import flags


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_run_ids(parser)


def main(arguments: Namespace) -> int:
    from graph_nerve.runner.follow import cancel
    from graph_nerve.store.runs import open_store

    with open_store() as store:
        chosen = [store.find(prefix) for prefix in arguments.runs]
        for stored in chosen:  # All at once, so that none starts while another is waited for.
            stored.request_cancel()
        statuses = {stored.id: cancel(stored).status for stored in chosen}
    for run_id, status in statuses.items():
        said = {
            "cancelled": f"cancelled {run_id}",
            "running": f"run {run_id} has not stopped yet: it will when its process answers",
        }
        print(said.get(status, f"run {run_id} had ended as {status}"), file=sys.stderr)
    return int(set(statuses.values()) != {"cancelled"})
