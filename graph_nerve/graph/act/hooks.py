"""The hooks around a call. Each one's ending is journalled, so a replay runs none of them."""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any

from graph_nerve.actions.action import Action, CallContext
from graph_nerve.actions.hooks import BoundHook, fill_command
from graph_nerve.agent import Agent
from graph_nerve.core.events import ActionFinished, ActionStarted, HookFinished, HookKind
from graph_nerve.core.keys import CallKey
from graph_nerve.core.outcome import Call, Outcome, Refusal, failure
from graph_nerve.graph.setup.hooks import hooks_at
from graph_nerve.machine.paths import real_path
from graph_nerve.spec.references import MissingVariables


def run_before_call(
    agent: Agent, action: Action, context: CallContext, call: Call
) -> list[HookFinished]:
    """Returns how each guard of the call ended. Raises `Refusal` as an approval would."""
    if not agent.hooks:
        return []
    _refuse_edit_of_hook(agent, action, context, call)

    def details() -> dict[str, Any]:
        return {"command": agent.run.mask(action.describe(call["args"], context))}

    # A person may edit the arguments, and the hooks must then see the call again.
    digest = hashlib.sha256(json.dumps(call["args"], sort_keys=True).encode()).hexdigest()[:12]
    # So must they after a change of the config file, which gives their numbers to other hooks.
    if changes := len(agent.run.config.earlier_hooks):
        digest += f".{changes}"
    return _run_hooks(
        agent, agent.hooks, "before_call", action.name, call, context.step, details, digest
    )


def denial_by(guards: list[HookFinished]) -> Outcome | None:
    reasons = [
        " ".join(filter(None, [f"It {guard.problem}.", guard.reason, guard.stderr]))
        for guard in guards
        if guard.problem
    ]
    if not reasons:
        return None
    return failure("\n".join(["A hook denied this call, so it was not run.", *reasons]), "denied")


def run_after_call(agent: Agent, name: str, call: Call, finished: ActionFinished) -> Outcome:
    """Returns the outcome with what the hooks said. `name` is the action's own.

    The outcome is stored first, so that a crash in a hook doesn't make it unknown.
    """
    outcome, then = finished.outcome, finished.then
    hooks = hooks_at(finished.time, agent.hooks, agent.run.config)
    if not hooks and not call.get("hook_notes"):
        return outcome
    ended: list[HookFinished] = []
    if finished.error in (None, "failed", "timeout") and not (then and "question" in then):

        def details() -> dict[str, Any]:
            started = agent.run.log.find(ActionStarted, call["key"])
            edited = {"args": started.args} if started else {}
            return {"output": finished.content, "error": finished.error, **edited}

        ended = _run_hooks(agent, hooks, "after_call", name, call, finished.step, details)
    notes = [*call.get("hook_notes", []), *filter(None, (hook.note for hook in ended))]
    outcome = outcome.with_fields(cut=outcome.cut or any(hook.cut for hook in ended))
    if then:  # The model reads only the result of a chain's last link.
        return outcome.with_fields(then=then | {"hook_notes": notes})
    return outcome.with_fields(content="\n\n".join(filter(None, [outcome.content, *notes])))


def _run_hooks(
    agent: Agent,
    hooks: tuple[BoundHook, ...],
    kind: HookKind,
    action: str,
    call: Call,
    step: int,
    details: Callable[[], dict[str, Any]],
    variant: str = "",
) -> list[HookFinished]:
    run, scope = agent.run, agent.scope
    name = agent.tasklet.name if call.get("is_stage") else action

    @cache
    def hook_input() -> dict[str, Any]:
        return {
            "run_id": run.id,
            "tasklet": agent.tasklet.name,
            "working_folder": str(run.config.working_folder),
            "scope": list(scope.names),
            "key": call["key"],
            "name": name,
            "args": run.mask(call["args"]),
            **details(),
        }

    ended = []
    for hook in hooks:
        if hook.kind != kind or (hook.spec.actions and name not in hook.spec.actions):
            continue
        key = CallKey(call["key"]).with_note(f"{kind}.{hook.number}.{variant}".rstrip("."))
        event = run.log.find(HookFinished, key)
        if event is None:
            if hook.is_removed:
                continue
            place = {"key": key, "name": name, **scope.place(step)}
            event = run.emit(hook.run(run, hook_input(), scope.stop).model_copy(update=place))
        ended.append(event)
    return ended


def _refuse_edit_of_hook(agent: Agent, action: Action, context: CallContext, call: Call) -> None:
    if not (target := call["args"].get(action.edits or "")):
        return
    path = context.workspace.path(target)
    for hook in agent.hooks:
        with suppress(MissingVariables, OSError, ValueError):  # Such a word names no file.
            words = fill_command(hook.spec, agent.run)
            # A linter's later words may name the very files that are to be edited.
            for word in words[:2] if hook.kind == "after_call" else words:
                if real_path(hook.folder / word) == real_path(path):
                    raise Refusal(f"Not run: {target} belongs to a hook, so it can't be changed.")
