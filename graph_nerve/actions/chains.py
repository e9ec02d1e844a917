"""Chains, from `then` and `replaces`. Each link is a separate call, approved and journalled."""

from graph_nerve.actions.action import Action, Args, Catalog
from graph_nerve.core.changes import Finish
from graph_nerve.core.errors import TaskletError
from graph_nerve.core.outcome import Call, Outcome, too_long_to
from graph_nerve.core.text import did_you_mean
from graph_nerve.core.values import is_cut
from graph_nerve.spec.action import ActionSpec


def replace_action(catalog: Catalog, action: Action, spec: ActionSpec) -> None:
    """Puts `action` in place of the one it replaces, which then only its chain can reach."""
    name = (spec.replaces or "").rpartition(".")[2]
    if name not in catalog:
        hint = did_you_mean(name, catalog)
        raise TaskletError(f"'{spec.name}' replaces '{name}', which is not in use: {hint}")
    original = catalog[name]
    hidden_name = f"{name}.original"
    while hidden_name in catalog:
        hidden_name += ".original"
    catalog[hidden_name] = original.model_copy(update={"hidden": True})
    if action.main == "payload" and spec.example_payload is None and not spec.args:
        action = _with_arguments_of(original, action)
    description = action.description or original.description
    catalog[name] = action.model_copy(update={"name": name, "description": description})
    _lead_chain_to_original(catalog, name, hidden_name)


def _with_arguments_of(original: Action, action: Action) -> Action:
    """Makes `action` take the original's arguments, and get the main one as its payload."""

    def add_payload(args: Args) -> Args:
        return {**args, "payload": args.get(original.main or "", "")}

    return action.map_arguments(add_payload).model_copy(
        update={"args_schema": original.args_schema, "main": original.main}
    )


def _lead_chain_to_original(catalog: Catalog, name: str, hidden_name: str) -> None:
    """Makes a `then` that leads back to `name` lead to the hidden original.

    The chain gets hidden copies of its links, or the model could reach the original through one.
    """
    link = catalog[name]
    for _ in range(len(catalog)):  # The chain may be a loop, which `check_chains` reports.
        if link.then == name:
            link.then = hidden_name
            return
        if link.then not in catalog:
            return
        if not catalog[link.then].hidden:
            copy_name = f"{link.then}.for.{name}"
            catalog[copy_name] = catalog[link.then].model_copy(update={"hidden": True})
            link.then = copy_name
        link = catalog[link.then]


def check_chains(catalog: Catalog) -> None:
    """Raises `TaskletError` for a `then` that names no action, or that makes a loop."""
    for name, action in catalog.items():
        visited = [name]
        while following := action.then:
            if following not in catalog:
                hint = did_you_mean(following, catalog)
                raise TaskletError(f"'then' of '{visited[-1]}': there is no '{following}': {hint}")
            if following in visited:
                raise TaskletError(
                    f"{' -> '.join([*visited, following])} is a loop: remove a 'then'"
                )
            visited.append(following)
            action = catalog[following]


def follow_chain(call: Call, outcome: Outcome, action: Action | None, catalog: Catalog) -> Outcome:
    """Adds the chain's next call to a successful outcome, or completes the task if it should."""
    if outcome.then and "question" in outcome.then:  # It runs again once it has an answer.
        return outcome
    outcome = outcome.with_fields(then=None)
    if (
        outcome.error
        or action is None
        or any(change.kind == "finish" for change in outcome.changes)
    ):
        return outcome
    completes = action.completes or call.get("completes", False)
    if not action.then:
        if not completes:
            return outcome
        if is_cut(outcome.output):
            return too_long_to("be the result")
        finish = Finish(status="complete", result=outcome.output)
        return outcome.with_fields(changes=[*outcome.changes, finish])
    if is_cut(outcome.output):
        return too_long_to("hand on whole")
    following = catalog[action.then]
    shared = following.parameters.keys() - {action.main}
    args = {name: value for name, value in call["args"].items() if name in shared}
    if following.main:
        args[following.main] = outcome.output
    key = f"{call['key']}+"
    head = call.get("head", call["name"])
    link = Call(name=action.then, args=args, id=call["id"], key=key, head=head, completes=completes)
    return outcome.with_fields(then=link)
