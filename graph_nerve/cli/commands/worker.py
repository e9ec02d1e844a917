"""graph-nerve worker"""

import os
from argparse import ArgumentParser, Namespace

from graph_nerve.cli import flags
from graph_nerve.cli.printing import print_log
from graph_nerve.core.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--concurrency", type=int, default=8, metavar="N", help="runs at once (default: 8)")
    flags.add_grace(parser)
    flags.add_queue(parser)
    flags.add_env_file(parser)


def main(arguments: Namespace) -> int:
    if arguments.concurrency < 1:
        raise UsageError("--concurrency must be 1 or more")
    import asyncio

    from graph_nerve.server.worker.serve import WorkerProcess

    if not asyncio.run(
        WorkerProcess(arguments.queue, arguments.concurrency, print_log).serve(arguments.grace)
    ):
        os._exit(0)  # A normal exit would wait for the stuck runs. To them this is a crash.
    return 0
