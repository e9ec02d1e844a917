"""The entry point: picks a command, and turns errors and signals into exit codes.

A command is a row of `COMMANDS` and two functions in a module of `commands/`: `add_NAME_arguments`
and `NAME_command`. It keeps its slow imports inside the second, so that start-up stays fast.
"""

import argparse
import io
import os
import signal
import sys
from importlib import import_module
from types import ModuleType
from typing import NamedTuple, NoReturn

from graph_nerve.cli import exit_codes
from graph_nerve.cli.flags import StoreOnce
from graph_nerve.cli.printing import print_err
from graph_nerve.core.errors import GraphNerveError, UsageError, explain_disk_error
from graph_nerve.runs.env_file import load_env_file


class Command(NamedTuple):
    """The module of `commands/` that holds a command, and its line in `--help`."""

    module: str
    summary: str


COMMANDS = {
    "run": Command("running", "run a tasklet (the default command)"),
    "chat": Command("running", "talk with a tasklet, turn by turn"),
    "check": Command(
        "authoring", "find the problems in tasklets and workflows, without running anything"
    ),
    "doctor": Command(
        "authoring", "show the settings, and check the model, the store and the sandbox"
    ),
    "new": Command("authoring", "write a tasklet to start from"),
    "import": Command("authoring", "convert a Nerve 1.x agent or workflow"),
    "schema": Command("authoring", "print the format's JSON Schema, for editors"),
    "graph": Command("authoring", "print a tasklet's graph as Mermaid"),
    "studio": Command("serving", "serve a tasklet to LangGraph Studio"),
    "serve": Command(
        "serving", "serve tasklets to other programs, over MCP, OpenAI's chat API and a runs API"
    ),
    "token": Command(
        "serving", "add, list or remove the tokens of a server's callers and approvers"
    ),
    "ui": Command("serving", "open your runs in a browser, to read, approve and answer them"),
    "eval": Command("evaluating", "measure a tasklet on a suite of cases"),
    "index": Command("authoring", "build a tasklet's search index ahead of a run"),
    "trust": Command("remote", "allow a revision of a remote tasklet or package to run"),
    "login": Command("remote", "log in to an MCP server that uses OAuth"),
    "logout": Command("remote", "revoke and delete the login to an MCP server"),
    "resume": Command("running", "carry on with a run that stopped, or send it a message"),
    "fork": Command("running", "start a new run from a step of another"),
    "runs": Command("stored", "list stored runs"),
    "show": Command("stored", "print a run's state, or one of its steps"),
    "diff": Command("stored", "print what a run's file actions changed"),
    "undo": Command("stored", "take back what a run's file actions changed"),
    "report": Command("stored", "write a run as one HTML page"),
    "cancel": Command("queueing", "end queued, running or paused runs"),
    "rm": Command("stored", "delete stored runs"),
    "memory": Command("stored", "list or delete the memories that are kept between runs"),
    "submit": Command("queueing", "queue a tasklet for workers"),
    "worker": Command("queueing", "carry on with queued runs"),
}


class Parser(argparse.ArgumentParser):
    """An argument parser that raises, and doesn't exit."""

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def _module_of(name: str) -> ModuleType:
    return import_module(f"graph_nerve.cli.commands.{COMMANDS[name].module}")


def parser_for(name: str) -> Parser:
    summary = COMMANDS[name].summary
    parser = Parser(f"graph-nerve {name}", description=f"{summary[0].upper()}{summary[1:]}.")
    parser.allow_abbrev = False  # A later flag would break an abbreviation that works today.
    parser.register("action", None, StoreOnce)
    add_arguments = getattr(_module_of(name), f"add_{name}_arguments")
    add_arguments(parser)
    return parser


def overview() -> str:
    commands = "\n".join(f"  {name:<8}{command.summary}" for name, command in COMMANDS.items())
    return (
        "usage: graph-nerve [COMMAND] ...\n\nRuns LLM agents that are defined in YAML. "
        f"Try: graph-nerve run demo\n\ncommands:\n{commands}\n\n"
        f"`graph-nerve COMMAND --help` describes one.\n\n{parser_for('run').format_help()}"
    )


def dispatch(words: list[str]) -> int:
    if not words and not os.environ.get("NERVE_TASKLET"):
        print(overview(), end="", file=sys.stderr)
        return 2
    first_word = words[0] if words else ""
    if first_word in ("-h", "--help"):
        print(overview(), end="")
        return 0
    if first_word in ("-V", "--version"):
        from importlib.metadata import version

        print("graph-nerve", version("graph-nerve"))
        return 0
    name, *rest = words if first_word in COMMANDS else ["run", *words]
    arguments = parser_for(name).parse_intermixed_args(rest)
    if name != "doctor":  # It loads the env files itself, to tell each variable's source.
        for file in getattr(arguments, "env_file", ()):
            load_env_file(file)
        load_env_file()
    command = getattr(_module_of(name), f"{name}_command")
    return int(command(arguments))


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

        explanation = explain_disk_error(error)
        print(f"error: {explanation}" if explanation else traceback.format_exc(), file=sys.stderr)
        code = 3  # Python's own exit code for a bug, 1, would say that the agent gave up.
    return code


def main() -> NoReturn:
    signal.signal(signal.SIGTERM, _terminate)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's `&` turns it off.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For a locale that is not UTF-8.
    sys.exit(run_command(sys.argv[1:]))
