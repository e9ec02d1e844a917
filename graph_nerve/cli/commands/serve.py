"""graph-nerve serve"""

from argparse import ArgumentParser, Namespace
from dataclasses import replace
from typing import Any

from graph_nerve.cli import flags
from graph_nerve.cli.printing import print_log
from graph_nerve.core.errors import UsageError


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("tasklets", nargs="+", metavar="TASKLET", help="files, folders or names")
    add("--mcp", action="store_true", help="speak MCP on stdin and stdout")
    add("--port", type=int, metavar="N", help="serve MCP, the chat API, the runs API and the page")
    add("--host", type=flags.nonempty, default="127.0.0.1", help="the address (default: 127.0.0.1)")
    add("--public-url", metavar="URL", help="its address behind a proxy, for links to runs")
    summary = "what marks its runs in the store (default: the public URL, or else the port)"
    add("--name", type=flags.nonempty, help=summary)
    many: dict[str, Any] = {"action": "append", "default": []}
    add("--allow-host", metavar="NAME", help="another name that callers use for it", **many)
    add("--allow-origin", metavar="URL", help="a site whose pages may call it", **many)
    add("--concurrency", type=int, default=64, metavar="N", help="runs at once (default: 64)")
    summary = "requests that may wait for their turn (default: 64)"
    add("--max-waiting", type=int, default=64, metavar="N", help=summary)
    add("--workers", action="store_true", help="hand the runs to the workers of --queue")
    flags.add_queue(parser)
    flags.add_grace(parser)
    flags.add_options(parser)


def main(arguments: Namespace) -> int:
    if not arguments.mcp and arguments.port is None:
        raise UsageError("say how to serve: --mcp for stdio, or --port N for HTTP")
    if (
        arguments.concurrency < 1
        or arguments.max_waiting < 0
        or not 0 <= (arguments.port or 0) < 2**16
    ):
        raise UsageError(
            "--concurrency must be 1 or more, --max-waiting 0 or more, --port 0 to 65535"
        )
    import asyncio
    import gc

    from graph_nerve.runs.options import Options
    from graph_nerve.server.service import Service
    from graph_nerve.server.transports import Address, serve_http, serve_stdio
    from graph_nerve.spec.checks import endless_warnings
    from graph_nerve.spec.load import load
    from graph_nerve.store.runs import share_store

    tasklets = [load(name) for name in arguments.tasklets]
    for tasklet in tasklets:
        for warning in (*tasklet.warnings, *endless_warnings(tasklet)):
            print_log(f"warning: {warning}")
    with share_store() as store:
        service = Service(
            tasklets,
            replace(Options.of(flags.options_of(arguments)), store=store),
            print_log,
            concurrency=arguments.concurrency,
            max_waiting=arguments.max_waiting,
            queue=arguments.queue if arguments.workers else None,
        )
        gc.freeze()  # Else every full collection walks all that has been imported.
        if arguments.port is None:
            asyncio.run(serve_stdio(service, arguments.grace))
        else:
            place = arguments.host, arguments.port, arguments.allow_host, arguments.allow_origin
            address = Address(*place, arguments.public_url, arguments.name)
            asyncio.run(serve_http(service, arguments.grace, address))
    return 0
