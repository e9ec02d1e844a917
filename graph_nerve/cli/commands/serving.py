"""The commands that serve tasklets: serve, token, ui and studio."""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any

from graph_nerve.cli import flags
from graph_nerve.cli.printing import print_err, print_log
from graph_nerve.core.errors import UsageError, needs_extra


def add_serve_arguments(parser: ArgumentParser) -> None:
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


def serve_command(arguments: Namespace) -> int:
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


def add_token_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("verb", nargs="?", choices=["list", "add", "rm"], help="what to do (default: list)")
    add("name", nargs="?", metavar="NAME", help="the person or program that the token is for")
    add("--approver", action="store_true", help="with add: it sees every run, and may approve")


def token_command(arguments: Namespace) -> int:
    from graph_nerve.store.runs import open_store
    from graph_nerve.store.tokens import Tokens

    verb = arguments.verb or "list"
    name = arguments.name
    if (verb == "list") != (name is None) or (arguments.approver and verb != "add"):
        raise UsageError("write `token add NAME [--approver]`, `token rm NAME` or `token list`")
    with open_store() as store:
        tokens = Tokens(store.database)
        if verb == "add":
            print(tokens.add(name, is_approver=arguments.approver))
            print_err("It is shown only now. Servers on this store need a token with each request.")
        elif verb == "rm":
            tokens.remove(name)
        else:
            listed = tokens.list_all()
            for token in listed:
                print(f"{token.name}\t{'approver' if token.is_approver else 'caller'}")
            if not listed:
                print_err("There are no tokens yet. Try: graph-nerve token add NAME")
    return 0


def add_ui_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("tasklets", nargs="*", metavar="TASKLET", help="tasklets to offer a form for")
    add("--port", type=int, metavar="N", help="the port, on 127.0.0.1 (default: 8642)")
    flags.add_grace(parser)
    flags.add_options(parser)


def ui_command(arguments: Namespace) -> int:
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
    for tasklet in tasklets:
        for warning in tasklet.warnings:
            print_log(f"warning: {warning}")
    with share_store() as store:
        options = replace(Options.of(flags.options_of(arguments)), store=store)
        service = Service(tasklets, options, print_log, concurrency=64, max_waiting=64, queue=None)
        port = UI_PORT if arguments.port is None else arguments.port
        asyncio.run(serve_ui(service, arguments.grace, port))
    return 0


def add_studio_arguments(parser: ArgumentParser) -> None:
    flags.add_tasklet(parser)
    flags.add_options(parser)
    parser.add_argument("--port", type=int, default=2024, help="on loopback (default: 2024)")
    parser.add_argument("--no-browser", action="store_true", help="don't open the Studio page")


def studio_command(arguments: Namespace) -> int:
    from graph_nerve.machine.home import data_folder
    from graph_nerve.runs.start import compile
    from graph_nerve.studio import OPTIONS_VARIABLE

    with needs_extra("studio", "Studio"):
        import_module("langgraph_api")
    options = {"tasklet": flags.tasklet_of(arguments), **flags.options_of(arguments)}
    name = compile(**options).name  # Fail here with our message, not a server traceback.
    _hide_threads_from_git()
    config = data_folder("studio") / f"{arguments.port}.json"
    graphs = {name: "graph_nerve.studio.chosen:graph"}
    config.write_text(json.dumps({"dependencies": ["graph_nerve"], "graphs": graphs}))
    words = ["dev", "--config", str(config), "--port", str(arguments.port), "--no-reload"]
    if arguments.no_browser:
        words.append("--no-browser")
    env = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", **os.environ, OPTIONS_VARIABLE: json.dumps(options)}
    os.execve(sys.executable, [sys.executable, "-P", "-m", "langgraph_cli", *words], env)


def _hide_threads_from_git() -> None:
    """Studio's server keeps every message and output in the working folder."""
    folder = Path(".langgraph_api")
    try:
        folder.mkdir(exist_ok=True)
        (folder / ".gitignore").write_text("*\n")
    except OSError as error:
        raise UsageError(
            f"Studio can't keep its threads in {folder} ({error.strerror}): start it elsewhere"
        ) from None
