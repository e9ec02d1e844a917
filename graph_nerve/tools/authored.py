"""An action made from its YAML definition."""

from graph_nerve.core.changes import Change, Finish, SetVariable
from graph_nerve.core.outcome import Outcome
from graph_nerve.core.text import as_text
from graph_nerve.spec.action import ActionSpec
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.tools.action import Action, Args, Context
from graph_nerve.tools.arguments import object_of, text
from graph_nerve.tools.command import Command


def declared(spec: ActionSpec, tasklet: Tasklet) -> Action:
    """The action as its arguments and its command define it."""
    names = [*spec.args, *(["payload"] if spec.takes_payload else [])]
    examples = spec.examples
    schema = object_of(
        **{name: text(examples[name] and f"Example: {examples[name]}") for name in names}
    )
    command = Command(spec, tasklet.folder, tasklet.env | spec.env) if spec.tool else None
    return Action(
        name=spec.name,
        description=spec.description.strip(),
        args_schema=schema,
        main="payload" if "payload" in names else None,
        handler=command or _echo,
        preview=command.preview if command else None,
        idempotent=command is None,
    )


def configured(action: Action, spec: ActionSpec) -> Action:
    """`action` under the rules that its definition sets, whatever carries it out."""

    def handler(args: Args, context: Context) -> Outcome:
        outcome = action.handler(args, context)
        if outcome.error:
            return outcome
        changes: list[Change] = [*outcome.changes]
        if spec.store_to:
            changes.append(SetVariable(name=spec.store_to, value=outcome.output))
        if spec.complete_task:
            changes.append(Finish(status="complete", result=outcome.output))
        return outcome.model_copy(update={"changes": changes})

    return action.model_copy(
        update={
            "handler": handler,
            "confirm": action.confirm or spec.confirm,
            "idempotent": action.idempotent or spec.idempotent,
            "finishes": action.finishes or spec.complete_task,
            "timeout": spec.timeout,
            "max_shown_output": spec.max_shown_output,
        }
    )


def _echo(args: Args, context: Context) -> Outcome:
    return Outcome(content=args.get("payload", as_text(args) if args else ""))
