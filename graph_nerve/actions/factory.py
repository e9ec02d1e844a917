"""Making an action from its definition in a tasklet or a package."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graph_nerve.actions.action import Action, Args, CallContext, Catalog, Handler
from graph_nerve.actions.arguments import Schema, object_schema
from graph_nerve.actions.command import Command, fill_template, format_env
from graph_nerve.actions.credential_risk import risk_of_call
from graph_nerve.actions.pictures import from_base64
from graph_nerve.actions.plugins import add_plugins, plugin_action
from graph_nerve.actions.python.host import PythonFile
from graph_nerve.actions.retriever import Retriever, query_handler
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.actions.task_schemas import require_schema
from graph_nerve.context.run import RunContext
from graph_nerve.core.changes import SetVariable
from graph_nerve.core.errors import TaskletError
from graph_nerve.core.outcome import Outcome, too_long_to
from graph_nerve.core.text import as_text
from graph_nerve.core.values import check_storable, cut_to_limit, is_cut
from graph_nerve.core.variables import Variables
from graph_nerve.machine.paths import real_path
from graph_nerve.spec.action import ActionSpec, Argument
from graph_nerve.spec.http import SAFE_METHODS
from graph_nerve.spec.namespaces import HTTP_TARGET, NAMESPACES
from graph_nerve.spec.references import fill, fill_all, find_references, look_up
from graph_nerve.spec.remote import require_trust
from graph_nerve.spec.tasklet import Package, Tasklet, Toolbox

if TYPE_CHECKING:  # The SDK is slow to import.
    from graph_nerve.actions.mcp.tools import McpClient

Spawn = Callable[[ActionSpec, Tasklet], Handler]
"""Returns the handler that runs a tasklet as a sub-agent."""


class ActionFactory:
    """Makes the actions of one tasklet or package. What it starts ends with `processes`."""

    def __init__(
        self,
        box: Toolbox,
        run: RunContext,
        variables: Variables,
        sandbox: Sandbox | None,
        processes: ExitStack,
    ) -> None:
        require_trust(box.folder)
        templates = box.settings if isinstance(box, Package) else {}
        settings = fill_all({name: text or "" for name, text in templates.items()}, variables)
        self.box = box
        self.run = run
        self._sandbox = sandbox
        self._processes = processes
        self._variables = replace(variables, settings=settings)
        self._python_files: dict[tuple[str, str], PythonFile] = {}
        self._mcp_clients: dict[str, McpClient] = {}
        self.retriever = Retriever(box, run, self._variables, sandbox, processes)

    def make(self, spec: ActionSpec, spawn: Spawn, stand_in: Action | None) -> Action:
        """Makes the action that `spec` defines. A `stand_in` does the work in its place."""
        action = stand_in or self._implement(spec, spawn)
        return _apply_spec(action, spec, self.run.user_set, self._variables.settings)

    def make_builtin(self, full_name: str) -> Action:
        space, _, name = full_name.partition(".")
        if space not in NAMESPACES:
            return plugin_action(full_name, is_sandboxed=bool(self._sandbox))
        found = getattr(import_module(f"graph_nerve.actions.builtin.{space}"), name)
        action: Action = self._copy_for_run(space, found)
        if name == "task_complete" and isinstance(self.box, Tasklet) and self.box.output:
            return require_schema(self.box.output, action)
        return action

    def _copy_for_run(self, space: str, built_in: Any) -> Any:
        """Returns this run's own action. `rag` and `image` hold resources, so are made anew."""
        if space == "rag":
            return built_in(self.retriever)
        if space == "image":
            return built_in(self.run, self._variables, self._sandbox)
        if space == "http" and not isinstance(built_in, Action):
            headers = self.box.http_headers if isinstance(self.box, Tasklet) else {}
            is_operators = self._is_operators(f"${HTTP_TARGET}")
            return built_in(headers, self._variables, has_operators_host=is_operators)
        return built_in.model_copy()

    def add_plugins(self, catalog: Catalog, spaces: Iterable[str]) -> None:
        add_plugins(catalog, spaces, self.run.warn, is_sandboxed=bool(self._sandbox))

    def start_mcp_servers(self) -> Iterator[tuple[str, Action]]:
        """Yields each tool of each server as an action, with the server's name."""
        for name, spec in self.box.mcp.items():
            if spec.is_off:
                continue
            from graph_nerve.actions.mcp.connection import McpConnection
            from graph_nerve.actions.mcp.tools import McpClient

            variables = self._variables
            sandbox = self._sandbox
            if sandbox and spec.url:
                sandbox.require_network(f"the MCP server '{name}'")
            env = fill_all(self.box.env, variables)
            mask = self.run.mask if self._is_operators(spec.url or "") else None
            folder = self.box.folder
            connect = partial(McpConnection, name, spec, folder, env, variables, sandbox, mask)
            client = McpClient(name, spec, connect)
            self._processes.callback(client.close)
            client.start(self.run.stop)
            self._mcp_clients[name] = client
            for action in self._mcp_actions(name):
                yield name, action

    def follow_mcp_servers(self, catalog: Catalog) -> Catalog:
        """Returns the catalog with the servers' latest tools, or itself if none has changed."""
        for name, client in self._mcp_clients.items():
            if client.take_changes(self.run.stop, self.run.warn):
                catalog = client.update(catalog, self._mcp_actions(name))
        return catalog

    def _mcp_actions(self, server: str) -> Iterator[Action]:
        references = self.box.mcp[server].references()
        referenced = {reference.name: f"${reference.name}||" for reference in references}
        for action in self._mcp_clients[server].actions():
            problem = check_storable(action.args_schema, action.description, is_state=False)
            if problem:
                self.run.warn(f"the MCP tool '{action.name}' is left out: {problem}")
            else:
                yield _show_env_in_preview(action, self.box.env | referenced)

    def _is_operators(self, template: str) -> bool:
        """Checks that an address has only the operator's values, so that it may get their login."""
        names = [name for name, _ in find_references(template, braces=True)]
        if isinstance(self.box, Package):  # A setting may itself refer to variables.
            settings = {name: text or "" for name, text in self.box.settings.items()}
            for name in list(names):
                names += [inner for inner, _ in find_references(look_up(name, settings) or "")]
        operators = self._variables.as_given().disarm()
        return all(look_up(name, operators) == look_up(name, self._variables) for name in names)

    def _implement(self, spec: ActionSpec, spawn: Spawn) -> Action:
        """Returns the underlying action, from whichever key of `spec` defines it."""
        env = self.box.env | spec.env
        if spec.alias:
            return self.make_builtin(spec.alias)
        risk = partial(risk_of_call, spec, self.box.folder, env)
        if spec.python:
            action = self._load_python(spec, env)
            action = action.model_copy(update={"name": spec.name, "risk": risk})
            return _show_env_in_preview(action, env)
        if spec.http:
            from graph_nerve.actions.api.call import ApiCall

            call = ApiCall(spec, spec.http, self._is_operators(spec.http.origin))
            is_safe = spec.http.method in SAFE_METHODS
            return declare(spec, call, preview=call.preview, idempotent=is_safe)
        if spec.query:
            handler = query_handler(spec.query, self.retriever)
            return declare(spec, handler, read_only=True, prepare=lambda: self.retriever.index)
        if child := self.box.children.get(spec.name):
            # A sub-agent has its own journal, and its actions declare what they affect.
            return declare(spec, spawn(spec, child), idempotent=True, affects="state")
        if spec.tool:
            command = Command(spec, self.box.folder, env)
            return declare(spec, command, preview=command.preview, runs_command=True, risk=risk)
        return declare(spec, echo, idempotent=True, affects="state")

    def list_specs(self) -> Iterator[ActionSpec]:
        """Yields its actions, and one for each function of a group's `python` that has none.

        An action that names such a function takes its place, so that its `confirm` holds.
        """
        yield from self.box.actions
        names = {spec.name for spec in self.box.actions}
        targets = {self._locate(spec.python) for spec in self.box.actions if spec.python}
        for source in self.box.python_sources:
            for name in self._open_python(source, "", self.box.env).public_functions(self.run.stop):
                target = f"{source}:{name}"
                if name in names or self._locate(target) in targets:
                    continue
                if not name.isascii() or len(name) > 64:
                    cure = f"give it an action of another name, with 'python: {target}'"
                    raise TaskletError(f"'{name}' won't do as the name of an action: {cure}")
                yield ActionSpec(name=name, python=target)

    def _locate(self, target: str) -> tuple[Path, str]:
        """Returns the same for `a/b.py:f`, `./a/b.py:f` and `a.b:f`."""
        source, _, function = target.rpartition(":")
        if source.endswith(".py"):
            path = source.removesuffix(".py").removesuffix("/__init__")
        else:
            path = source.replace(".", "/")
        return real_path(self.box.folder, path), function

    def _load_python(self, spec: ActionSpec, env: Mapping[str, str]) -> Action:
        source, _, function = (spec.python or "").rpartition(":")
        file = self._open_python(source, spec.cwd, env)
        return file.action(function, self.run.stop, is_picture=spec.returns_picture)

    def _open_python(self, source: str, cwd: str, env: Mapping[str, str]) -> PythonFile:
        values = self._variables
        folder = real_path(self.box.folder)
        start = real_path(folder, fill(cwd, values))
        env = fill_all(env, values)
        if not start.is_dir():
            raise TaskletError(f"{source} can't run in {start}: set 'cwd' to a folder that exists")
        file = PythonFile(
            source, folder, start, env, values.settings, self._sandbox, values.withheld
        )
        # Actions with the same file, folder and environment share a process.
        file = self._python_files.setdefault((source, f"{start} {env}"), file)
        self._processes.callback(file.close)
        return file


def declare(spec: ActionSpec, handler: Handler, **traits: Any) -> Action:
    """Makes an action that takes the arguments which `spec` declares."""
    arguments = dict(spec.args)
    if spec.takes_payload:
        arguments["payload"] = Argument(example=spec.example_payload or "")
    schema = object_schema(**{name: argument.json_schema for name, argument in arguments.items()})
    if spec.http:
        optional = spec.http.optional_arguments()
        schema["required"] = [name for name in schema["required"] if name.lower() not in optional]
    return Action(
        name=spec.name,
        description="",
        args_schema=schema,
        main="payload" if "payload" in arguments else None,
        handler=handler,
        **traits,
    )


def _apply_spec(
    action: Action, spec: ActionSpec, user_set: Mapping[str, str], settings: Mapping[str, str]
) -> Action:
    """Returns a copy of `action` with the name and the options that `spec` defines."""
    defaults = {
        name: argument.default
        for name, argument in spec.args.items()
        if argument.default is not None and name in action.parameters
    }
    defines = {name: text for name, text in spec.define.items() if name not in user_set}

    def prepare_call(args: Args, context: CallContext) -> tuple[Args, CallContext]:
        args = defaults | args
        context = context.with_variables(settings=settings)
        defined = {name: fill_template(text, args, context) for name, text in defines.items()}
        return args, context.with_variables(defined=defined)

    def handler(args: Args, context: CallContext) -> Outcome:
        args, context = prepare_call(args, context)
        if spec.store_to:
            context = replace(context, is_handed_on=True)
        outcome = action.handler(args, context)
        if not outcome.error and spec.returns_picture:
            outcome = from_base64(outcome.output, context.log)
        if outcome.error:
            return outcome
        stored = dict(context.variables.defined)
        if spec.store_to:
            stored[spec.store_to] = outcome.output
        for name, value in stored.items():
            if is_cut(cut_to_limit(value)):
                return too_long_to(f"keep whole in ${name}")
        changes = [SetVariable(name=name, value=value) for name, value in stored.items()]
        return outcome.with_fields(changes=[*changes, *outcome.changes])

    def preview(args: Args, context: CallContext) -> str:
        return action.describe(*prepare_call(args, context))

    def risk(args: Args, context: CallContext) -> str | None:
        assert action.risk
        _, prepared_context = prepare_call(args, context)
        return action.risk(args, prepared_context)

    read_only = spec.read_only or action.read_only
    # A later call may depend on the variables that it sets, or on the rest of its chain.
    is_independent = read_only and not (spec.then or spec.store_to or spec.define)
    return action.model_copy(
        update={
            "name": spec.name,
            "description": spec.description.strip() or action.description,
            "namespace": "",
            "args_schema": _schema_with_example(action, spec),
            "handler": handler,
            "preview": preview if action.preview else None,
            "risk": risk if action.risk else None,
            "confirm": action.confirm or spec.confirm,
            "allow": spec.allow,
            "read_only": read_only,
            "parallel": not spec.complete_task and (spec.parallel or is_independent),
            "idempotent": spec.idempotent or action.idempotent,
            "completes": spec.complete_task,
            "then": spec.then and spec.then.rpartition(".")[2],
            "hidden": spec.hidden,
            "timeout": spec.timeout,
            "max_shown_output": spec.max_shown_output,
        }
    )


def _schema_with_example(action: Action, spec: ActionSpec) -> Schema:
    """Returns the action's schema, with an alias's `example_payload` describing its payload."""
    if not (spec.alias and spec.example_payload and action.main):
        return action.args_schema
    payload = action.parameters[action.main] | {"description": f"Example: {spec.example_payload}"}
    return action.args_schema | {"properties": action.parameters | {action.main: payload}}


def _show_env_in_preview(action: Action, env: Mapping[str, str]) -> Action:
    """Makes an approval show the `env` that the action's process was started with."""
    action.preview = lambda args, context: (
        f"{format_env(env, {}, context)}{action.name} {as_text(args)}"
    )
    return action


def echo(args: Args, context: CallContext) -> Outcome:
    """The handler of an action that defines no work: it returns what it was sent."""
    return Outcome(content=as_text(args.get("payload", args or "")))


class OutlineFactory(ActionFactory):
    """Makes actions that only have their schemas. It starts nothing, and needs no variable."""

    def __init__(self, box: Toolbox, run: RunContext) -> None:
        self.box = box
        self.run = run
        self._sandbox = None
        self._variables = run.variables
        self.retriever = Retriever(box, run, run.variables, None, ExitStack())

    def start_mcp_servers(self) -> Iterator[tuple[str, Action]]:
        return iter(())

    def list_specs(self) -> Iterator[ActionSpec]:
        return iter(self.box.actions)

    def _implement(self, spec: ActionSpec, spawn: Spawn) -> Action:
        return self.make_builtin(spec.alias) if spec.alias else declare(spec, echo)
