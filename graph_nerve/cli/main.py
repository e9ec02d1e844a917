"""The entry point: picks a command, and turns errors and signals into exit codes.

A command is a module of `commands/` with `add_arguments` and `main`. It keeps its slow imports
inside `main`, so that start-up stays fast.
"""

import argparse
import io
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

from graph_nerve.cli import exit_codes
from graph_nerve.cli.flags import StoreOnce
from graph_nerve.cli.printing import print_err
from graph_nerve.core.errors import GraphNerveError, UsageError, explain_disk_error
from graph_nerve.runs.env_file import load_env_file

COMMANDS = {
    "run": "run a tasklet (the default command)",
    "chat": "talk with a tasklet, turn by turn",
    "check": "find the problems in tasklets and workflows, without running anything",
    "doctor": "show the settings, and check the model, the store and the sandbox",
    "new": "write a tasklet to start from",
    "import": "convert a Nerve 1.x agent or workflow",
    "schema": "print the format's JSON Schema, for editors",
    "graph": "print a tasklet's graph as Mermaid",
    "studio": "serve a tasklet to LangGraph Studio",
    "serve": "serve tasklets to other programs, over MCP, OpenAI's chat API and a runs API",
    "token": "add, list or remove the tokens of a server's callers and approvers",
    "ui": "open your runs in a browser, to read, approve and answer them",
    "eval": "measure a tasklet on a suite of cases",
    "index": "build a tasklet's search index ahead of a run",
    "trust": "allow a revision of a remote tasklet or package to run",
    "login": "log in to an MCP server that uses OAuth",
    "logout": "revoke and delete the login to an MCP server",
    "resume": "carry on with a run that stopped, or send it a message",
    "fork": "start a new run from a step of another",
    "runs": "list stored runs",
    "show": "print a run's state, or one of its steps",
    "diff": "print what a run's file actions changed",
    "undo": "take back what a run's file actions changed",
    "report": "write a run as one HTML page",
    "cancel": "end queued, running or paused runs",
    "rm": "delete stored runs",
    "memory": "list or delete the memories that are kept between runs",
    "submit": "queue a tasklet for workers",
    "worker": "carry on with queued runs",
}


class Parser(argparse.ArgumentParser):
    """An argument parser that raises, and doesn't exit."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def parser_for(name: str) -> Parser:
    parser = Parser(
        f"graph-nerve {name}", description=f"{COMMANDS[name][0].upper()}{COMMANDS[name][1:]}."
    )
    parser.allow_abbrev = False  # A later flag would break an abbreviation that works today.
    parser.register("action", None, StoreOnce)
    import_module(f"graph_nerve.cli.commands.{name}").add_arguments(parser)
    return parser


def overview() -> str:
    commands = "\n".join(f"  {name:<8}{summary}" for name, summary in COMMANDS.items())
    return (
        "usage: graph-nerve [COMMAND] ...\n\nRuns LLM agents that are defined in YAML. "
        f"Try: graph-nerve run demo\n\ncommands:\n{commands}\n\n"
        f"`graph-nerve COMMAND --help` describes one.\n\n{parser_for('run').format_help()}"
    )


def dispatch(words: list[str]) -> int:
    if words[:1] in (["-h"], ["--help"]) or not (words or os.environ.get("NERVE_TASKLET")):
        print(overview(), end="", file=sys.stdout if words else sys.stderr)
        return 0 if words else 2
    if words[:1] in (["-V"], ["--version"]):
        from importlib.metadata import version

        print("graph-nerve", version("graph-nerve"))
        return 0
    name, *rest = words if words and words[0] in COMMANDS else ["run", *words]
    arguments = parser_for(name).parse_intermixed_args(rest)
    if name != "doctor":  # It loads them itself, to tell each variable's source.
        for file in getattr(arguments, "env_file", ()):
            load_env_file(file)
        load_env_file()
    return int(import_module(f"graph_nerve.cli.commands.{name}").main(arguments))


def _terminate(number: int, frame: object) -> None:
    raise exit_codes.Terminated("stopped by SIGTERM")


def run_command(words: list[str]) -> int:
    """Runs the command, and returns its exit code."""
    try:
        code = dispatch(words)
        sys.stdout.flush()
    except KeyboardInterrupt as interrupt:
        code = exit_codes.of_error(interrupt)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 141
    except GraphNerveError as error:
        print_err(f"error: {error}")
        code = exit_codes.of_error(error)
    except Exception as error:
        import traceback

        said = explain_disk_error(error)
        print(f"error: {said}" if said else traceback.format_exc(), file=sys.stderr)
        code = 3  # Python's own exit code for a bug, 1, would say that the agent gave up.
    return code


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, _terminate)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's `&` turns it off.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a locale that is not UTF-8.
    sys.exit(run_command(sys.argv[1:]))
