"""All the actions of a tasklet, by name."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module
from pathlib import Path

from graph_nerve.core.clock import Stop
from graph_nerve.core.errors import TaskletError
from graph_nerve.spec.action import ActionSpec
from graph_nerve.spec.namespaces import NAMESPACES
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.variables import fill_all
from graph_nerve.tools.action import Action, Handler
from graph_nerve.tools.authored import commanding, configured, declared
from graph_nerve.tools.python.host import PythonFile
from graph_nerve.tools.structured import asking_for

Catalog = dict[str, Action]


@dataclass(frozen=True)
class Supplies:
    """What a run hands down for making actions."""

    spawn: Callable[[ActionSpec, Tasklet], Handler]
    """Gives the handler that runs a sub-agent."""
    processes: ExitStack
    """Closed when the run stops."""
    stop: Stop = field(default_factory=Stop)
    variables: Mapping[str, str] = field(default_factory=dict)
    user_set: Mapping[str, str] = field(default_factory=dict)
    """The variables that came from `-D`."""


def build_catalog(tasklet: Tasklet, supplies: Supplies, tools: Iterable[Action] = ()) -> Catalog:
    """By name, `tools` replace the tasklet's own actions, and those replace built-in ones."""
    given = {action.name: action for action in tools}
    maker = _Maker(tasklet, supplies)
    catalog = {
        spec.name: configured(given.get(spec.name) or maker.action(spec), spec, supplies.user_set)
        for spec in tasklet.actions
    }
    for server, action in maker.served():
        if action.name in catalog:
            cure = "leave it out of the server's 'tools', or rename the other"
            raise TaskletError(f"'{action.name}' of the MCP server '{server}' is taken: {cure}")
        catalog[action.name] = action
    catalog |= {name: action for name, action in given.items() if name not in maker.own}
    for space in tasklet.namespaces:
        for name in NAMESPACES[space]:
            catalog.setdefault(name, maker.builtin(f"{space}.{name}"))
    return catalog


class _Maker:
    def __init__(self, tasklet: Tasklet, supplies: Supplies) -> None:
        self._tasklet, self._supplies = tasklet, supplies
        self._python_files: dict[tuple[Path, str], PythonFile] = {}
        self.own = {spec.name for spec in tasklet.actions}

    def action(self, spec: ActionSpec) -> Action:
        if spec.alias:
            return self.builtin(spec.alias)
        if spec.python:
            return self._python(spec.python, spec.env)
        if child := self._tasklet.children.get(spec.name):
            # Entering it again is safe: the child has a journal of its own.
            action = declared(spec, self._supplies.spawn(spec, child))
            return action.model_copy(update={"idempotent": True})
        return commanding(spec, self._tasklet) if spec.tool else declared(spec)

    def builtin(self, full_name: str) -> Action:
        space, _, name = full_name.partition(".")
        action: Action = getattr(import_module(f"graph_nerve.tools.builtin.{space}"), name)
        if name == "task_complete" and self._tasklet.output:
            return asking_for(self._tasklet.output, action)
        return action.model_copy()

    def served(self) -> Iterator[tuple[str, Action]]:
        for name, spec in self._tasklet.mcp.items():
            from graph_nerve.tools.mcp_link import Link
            from graph_nerve.tools.mcp_tools import Server

            folder, variables = self._tasklet.folder, self._supplies.variables
            env = fill_all(self._tasklet.env, variables)
            server = Server(name, spec, partial(Link, name, spec, folder, env, variables))
            self._supplies.processes.callback(server.close)
            yield from ((name, action) for action in server.actions(self._supplies.stop))

    def _python(self, target: str, added_env: Mapping[str, str]) -> Action:
        name, _, function = target.rpartition(":")
        folder = self._tasklet.folder
        env = fill_all({**self._tasklet.env, **added_env}, self._supplies.variables)
        file = self._python_files.setdefault(
            (folder / name, repr(env)), PythonFile(folder / name, folder, env)
        )
        self._supplies.processes.callback(file.close)
        return file.action(function, self._supplies.stop)
