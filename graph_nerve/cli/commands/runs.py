"""graph-nerve runs"""

import sys
from argparse import ArgumentParser, Namespace
from datetime import datetime

from graph_nerve.cli import flags


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--last", type=int, metavar="N", help="only the latest N (default: all)")
    flags.add_json(parser)


def main(arguments: Namespace) -> int:
    from graph_nerve.cli.attend import print_json
    from graph_nerve.core.lines import table
    from graph_nerve.core.text import shorten
    from graph_nerve.store.runs import open_store

    with open_store() as store:
        runs = [stored.summary() for stored in store.latest(abs(arguments.last or 2**31))]
    if arguments.json:
        print_json([run.model_dump(mode="json") for run in runs])
    elif not runs:
        print("There are no runs yet. Try: graph-nerve run demo", file=sys.stderr)
    else:
        rows = [
            (
                run.run_id,
                f"{datetime.fromtimestamp(run.started):%Y-%m-%d %H:%M}",
                run.status,
                run.steps,
                run.tasklet,
                shorten(" ".join(run.goal.split()), 40),
            )
            for run in runs
        ]
        print(table([("RUN", "STARTED", "STATUS", "STEPS", "TASKLET", "GOAL"), *rows]))
    return 0
