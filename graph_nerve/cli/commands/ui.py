"""graph-nerve ui"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace

from graph_nerve.cli import flags
from graph_nerve.cli.printing import print_log
from graph_nerve.core.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("tasklets", nargs="*", metavar="TASKLET", help="tasklets to offer a form for")
    add("--port", type=int, metavar="N", help="the port, on 127.0.0.1 (default: 8642)")
    flags.add_grace(parser)
    flags.add_options(parser)


def main(arguments: Namespace) -> int:
    if not 0 <= (arguments.port or 0) < 2**16:
        raise UsageError("--port must be 0 to 65535")
    import asyncio

    from graph_nerve.context.config import UI_PORT
    from graph_nerve.runs.options import Options
    from graph_nerve.server.service import Service
    from graph_nerve.server.transports import serve_ui
    from graph_nerve.spec.load import load
    from graph_nerve.store.runs import share_store

    tasklets = [load(name) for name in arguments.tasklets]
    for warning in (warning for tasklet in tasklets for warning in tasklet.warnings):
        print_log(f"warning: {warning}")
    with share_store() as store:
        options = replace(Options.of(flags.options_of(arguments)), store=store)
        service = Service(tasklets, options, print_log, concurrency=64, max_waiting=64, queue=None)
        port = UI_PORT if arguments.port is None else arguments.port
        asyncio.run(serve_ui(service, arguments.grace, port))
    return 0
