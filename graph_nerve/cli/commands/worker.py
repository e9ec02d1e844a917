"""graph-nerve worker"""

import os
import sys
from argparse import ArgumentParser, Namespace
from datetime import datetime

from graph_nerve.cli import flags
from graph_nerve.core.durations import parse_duration
from graph_nerve.core.errors import UsageError
from graph_nerve.core.text import make_printable


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--concurrency", type=int, default=8, metavar="N", help="runs at once (default: 8)")
    add(
        "--grace",
        type=parse_duration,
        default=20,
        metavar="TIME",
        help="how long running actions may take after SIGTERM (default: 20s)",
    )
    flags.add_queue(parser)
    flags.add_env_file(parser)


def main(arguments: Namespace) -> int:
    if arguments.concurrency < 1:
        raise UsageError("--concurrency must be 1 or more")
    import asyncio

    from graph_nerve.apps.worker.serve import WorkerProcess

    if not asyncio.run(
        WorkerProcess(arguments.queue, arguments.concurrency, _log).serve(arguments.grace)
    ):
        os._exit(0)  # A normal exit would wait for the stuck runs. To them this is a crash.
    return 0


def _log(text: str) -> None:
    line = make_printable(" ".join(text.split()))
    sys.stderr.write(f"{datetime.now():%Y-%m-%d %H:%M:%S} {line}\n")  # One write: no interleaving.
