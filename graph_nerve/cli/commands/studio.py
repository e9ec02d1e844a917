"""graph-nerve studio"""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from importlib import import_module
from pathlib import Path

from graph_nerve.cli import flags
from graph_nerve.core.errors import UsageError, needs_extra


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_tasklet(parser)
    flags.add_options(parser)
    parser.add_argument("--port", type=int, default=2024, help="on loopback (default: 2024)")
    parser.add_argument("--no-browser", action="store_true", help="don't open the Studio page")


def main(arguments: Namespace) -> int:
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
    words += ["--no-browser"] * arguments.no_browser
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
