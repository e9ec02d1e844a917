"""graph-nerve rm"""

import time
from argparse import ArgumentParser, Namespace

from graph_nerve.cli import flags
from graph_nerve.cli.printing import print_err
from graph_nerve.core.durations import parse_duration
from graph_nerve.core.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "runs",
        nargs="*",
        metavar="RUN",
        help="ids; a generated id can be shortened to a unique prefix",
    )
    parser.add_argument(
        "--older-than",
        type=parse_duration,
        metavar="TIME",
        help="runs begun longer ago, such as 30d",
    )
    flags.add_filters(parser)


def main(arguments: Namespace) -> int:
    from graph_nerve.core.run import UNDER_WAY
    from graph_nerve.store.database import RunIsHeld
    from graph_nerve.store.runs import open_store

    age, status, tasklet = arguments.older_than, arguments.status, arguments.tasklet
    if bool(arguments.runs) == bool(age is not None or status or tasklet):
        raise UsageError("name runs, or choose them with --older-than, --status or --tasklet")
    with open_store() as store:
        ids = [store.find(name, exactly=True).id for name in arguments.runs]
        for run in () if ids else store.list_runs(status, tasklet):
            if run.started < time.time() - (age or 0):
                if run.status in UNDER_WAY:
                    print_err(f"kept {run.run_id}, which is {run.status}: cancel it first")
                elif run.status == "paused" and not status:
                    print_err(
                        f"kept {run.run_id}, which is paused: name it, or add --status paused"
                    )
                else:
                    ids.append(run.run_id)
        code = 0
        for run_id in dict.fromkeys(ids):
            try:
                store.remove(run_id)
                print_err(f"removed {run_id}")
            except RunIsHeld as error:
                print_err(f"error: {error}")
                code = 2
        if not ids:
            print_err("no run was removed")
        store.database.shrink()
    return code
