"""Stateful LLM agents, defined in YAML and run on LangGraph.

The names here are the whole public interface. They load on first use, so `--help` stays quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graph_nerve import events
    from graph_nerve.core.errors import GraphNerveError, SetupError, TaskletError, UsageError
    from graph_nerve.runs.asynchronous import aresume, arun, astream
    from graph_nerve.runs.edit import edit
    from graph_nerve.runs.env_file import load_env_file
    from graph_nerve.runs.fork import fork
    from graph_nerve.runs.result import Run
    from graph_nerve.runs.start import cancel, compile, resume, run
    from graph_nerve.runs.stream import stream
    from graph_nerve.spec.load import load, loads
    from graph_nerve.spec.tasklet import Tasklet
    from graph_nerve.spec.workflow import Workflow

__all__ = [
    "GraphNerveError",
    "Run",
    "SetupError",
    "Tasklet",
    "TaskletError",
    "UsageError",
    "Workflow",
    "aresume",
    "arun",
    "astream",
    "cancel",
    "compile",
    "edit",
    "events",
    "fork",
    "load",
    "load_env_file",
    "loads",
    "resume",
    "run",
    "stream",
]

_HOMES = {
    "core.errors": ("GraphNerveError", "SetupError", "TaskletError", "UsageError"),
    "runs.result": ("Run",),
    "runs.fork": ("fork",),
    "runs.asynchronous": ("aresume", "arun", "astream"),
    "runs.start": ("cancel", "compile", "resume", "run"),
    "runs.stream": ("stream",),
    "spec.load": ("load", "loads"),
    "runs.env_file": ("load_env_file",),
    "runs.edit": ("edit",),
    "spec.tasklet": ("Tasklet",),
    "spec.workflow": ("Workflow",),
}


def __getattr__(name: str) -> Any:
    if name == "events":
        return import_module("graph_nerve.events")
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"graph_nerve.{module}"), name)
    raise AttributeError(f"module 'graph_nerve' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
