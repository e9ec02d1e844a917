"""graph-nerve cancel"""

from argparse import ArgumentParser, Namespace

from graph_nerve.cli import flags
from graph_nerve.cli.printing import print_err


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_run_ids(parser)


def main(arguments: Namespace) -> int:
    from graph_nerve.core.run import UNDER_WAY
    from graph_nerve.runs.queue.follow import cancel_all
    from graph_nerve.store.runs import open_store

    with open_store() as store:
        runs = cancel_all([store.find(prefix) for prefix in arguments.runs])
    for run in runs:
        said = f"{run.status}: {run.reason}" if run.reason else run.status
        if run.status in UNDER_WAY:
            said = "not stopped yet: it will be when its process answers"
        elif run.status != "cancelled":
            said = f"had ended as {said}"
        print_err(f"run {run.run_id}: {said}")
    return int(any(run.status != "cancelled" for run in runs))
