"""An action made from its YAML definition."""

from collections.abc import Mapping
from dataclasses import replace

from graph_nerve.core.changes import Change, SetVariable
from graph_nerve.core.outcome import Outcome
from graph_nerve.core.text import as_text
from graph_nerve.spec.action import ActionSpec
from graph_nerve.spec.argument import Argument
from graph_nerve.spec.tasklet import Toolbox
from graph_nerve.tools.action import Action, Args, Context, Handler
from graph_nerve.tools.arguments import object_of
from graph_nerve.tools.command import Command, assignments, filled
from graph_nerve.tools.pictures import from_base64


def declared(spec: ActionSpec, handler: Handler | None = None) -> Action:
    """An action with the arguments that `spec` declares. With no handler it returns its payload."""
    arguments = dict(spec.args)
    if spec.takes_payload:
        arguments["payload"] = Argument(example=spec.example_payload or "")
    return Action(
        name=spec.name,
        description="",
        args_schema=object_of(**{name: one.json_schema for name, one in arguments.items()}),
        main="payload" if "payload" in arguments else None,
        handler=handler or _echo,
        idempotent=handler is None,
    )


def commanding(spec: ActionSpec, box: Toolbox) -> Action:
    command = Command(spec, box.folder, box.env | spec.env)
    return declared(spec, command).model_copy(
        update={"preview": command.preview, "runs_command": True}
    )


def showing_env(action: Action, env: Mapping[str, str]) -> Action:
    """For an action whose process was started with `env`."""
    action.preview = lambda args, context: (
        f"{assignments(env, {}, context)}{action.name} {as_text(args)}"
    )
    return action


def configured(
    action: Action, spec: ActionSpec, user_set: Mapping[str, str], settings: Mapping[str, str]
) -> Action:
    """`action` under the name and the rules that its definition sets, whatever carries it out."""
    defaults = {name: one.default for name, one in spec.args.items() if one.default is not None}
    defaults = {name: defaults[name] for name in defaults.keys() & action.parameters.keys()}
    defines = {name: text for name, text in spec.define.items() if name not in user_set}

    def prepared(args: Args, context: Context) -> tuple[Args, Context]:
        context = replace(context, variables={**context.variables, **settings})
        context = replace(context, given={**context.given, **settings})
        args = defaults | args
        defined = {name: filled(text, args, context) for name, text in defines.items()}
        return args, replace(context, variables={**context.variables, **defined})

    def handler(args: Args, context: Context) -> Outcome:
        args, context = prepared(args, context)
        outcome = action.handler(args, context)
        if not outcome.error and spec.returns_picture:
            outcome = from_base64(outcome.output, context.record)
        if outcome.error:
            return outcome
        stored = {name: context.variables[name] for name in defines}
        if spec.store_to:
            stored[spec.store_to] = outcome.output
        changes: list[Change] = [SetVariable(name=n, value=value) for n, value in stored.items()]
        return outcome.model_copy(update={"changes": changes + outcome.changes})

    schema = action.args_schema
    if spec.alias and spec.example_payload and action.main:
        main = action.parameters[action.main] | {"description": f"Example: {spec.example_payload}"}
        schema = schema | {"properties": action.parameters | {action.main: main}}
    return action.model_copy(
        update={
            "name": spec.name,
            "description": spec.description.strip() or action.description,
            "namespace": "",
            "args_schema": schema,
            "handler": handler,
            "preview": action.preview and (lambda *call: action.describe(*prepared(*call))),
            "confirm": action.confirm or spec.confirm,
            "read_only": spec.read_only or action.read_only,
            "idempotent": spec.idempotent or action.idempotent,
            "completes": spec.complete_task,
            "then": spec.then and spec.then.rpartition(".")[2],
            "hidden": spec.hidden,
            "timeout": spec.timeout,
            "max_shown_output": spec.max_shown_output,
        }
    )


def _echo(args: Args, context: Context) -> Outcome:
    return Outcome(content=as_text(args.get("payload", args or "")))
