"""Making the actions that one tasklet or package defines."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from importlib import import_module

from graph_nerve.core.values import excess
from graph_nerve.spec.action import ActionSpec
from graph_nerve.spec.remote import require_trust
from graph_nerve.spec.tasklet import Package, Tasklet, Toolbox
from graph_nerve.spec.variables import fill_all
from graph_nerve.tools.action import Action
from graph_nerve.tools.authored import commanding, configured, declared, showing_env
from graph_nerve.tools.library import Library
from graph_nerve.tools.python.host import PythonFile
from graph_nerve.tools.query import querying
from graph_nerve.tools.structured import asking_for
from graph_nerve.tools.supplies import Supplies


class Maker:
    def __init__(self, box: Toolbox, supplies: Supplies) -> None:
        require_trust(box.folder)
        given = box.settings if isinstance(box, Package) else {}
        self._settings = fill_all({n: text or "" for n, text in given.items()}, supplies.variables)
        self._supplies = replace(supplies, variables={**supplies.variables, **self._settings})
        self._python_files: dict[tuple[str, str], PythonFile] = {}
        self.box, self.library = box, Library(box, self._supplies, [*supplies.variables.values()])

    def action(self, spec: ActionSpec, stand_in: Action | None) -> Action:
        action = stand_in or self._carrier(spec)
        return configured(action, spec, self._supplies.user_set, self._settings)

    def builtin(self, full_name: str) -> Action:
        space, _, name = full_name.partition(".")
        found = getattr(import_module(f"graph_nerve.tools.builtin.{space}"), name)
        # These two hold an index or a pipeline, so each run makes its own.
        needs = {"rag": self.library, "image": self._supplies}
        action: Action = found(needs[space]) if space in needs else found.model_copy()
        if name == "task_complete" and isinstance(self.box, Tasklet) and self.box.output:
            return asking_for(self.box.output, action)
        return action

    def served(self) -> Iterator[tuple[str, Action]]:
        """Each tool of each MCP server, with the server's name."""
        for name, spec in self.box.mcp.items():
            if spec.is_off:
                continue
            from graph_nerve.tools.mcp_link import Link
            from graph_nerve.tools.mcp_tools import Server

            variables, sandbox = self._supplies.variables, self._supplies.sandbox
            if sandbox and spec.url:
                sandbox.require_network(f"the MCP server '{name}'")
            env = fill_all(self.box.env, variables)
            read = {one.name: f"${one.name}||" for one in spec.references()}
            link = partial(Link, name, spec, self.box.folder, env, variables, sandbox)
            server = Server(name, spec, link)
            self._supplies.processes.callback(server.close)
            for action in server.actions(self._supplies.stop):
                if problem := excess(action.args_schema, action.description, is_state=False):
                    self._supplies.notify(f"the MCP tool '{action.name}' is left out: {problem}")
                else:
                    yield name, showing_env(action, self.box.env | read)

    def _carrier(self, spec: ActionSpec) -> Action:
        """What carries the action out."""
        if spec.alias:
            return self.builtin(spec.alias)
        if spec.python:
            action = self._python(spec.python, spec.env).model_copy(update={"name": spec.name})
            return showing_env(action, self.box.env | spec.env)
        if spec.query:
            action = declared(spec, querying(spec.query, self.library, self._supplies))
            action.prepare, action.read_only = lambda: self.library.index, True
            return action
        if child := self.box.children.get(spec.name):
            action = declared(spec, self._supplies.spawn(spec, child))
            action.idempotent = True  # The child has a journal of its own.
            return action
        return commanding(spec, self.box) if spec.tool else declared(spec)

    def _python(self, target: str, added_env: Mapping[str, str]) -> Action:
        name, _, function = target.rpartition(":")
        folder = self.box.folder
        env = fill_all({**self.box.env, **added_env}, self._supplies.variables)
        file = PythonFile(folder / name, folder, env, self._settings, self._supplies.sandbox)
        file = self._python_files.setdefault((name, repr(env)), file)
        self._supplies.processes.callback(file.close)
        return file.action(function, self._supplies.stop)
