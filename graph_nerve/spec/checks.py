"""Rules that span several keys of a tasklet."""

from collections.abc import Iterator
from typing import NamedTuple

from graph_nerve.core.text import did_you_mean
from graph_nerve.spec.action import ActionSpec
from graph_nerve.spec.tasklet import Tasklet

_SHELL_OPERATORS = {"|", "||", "&&", ">", ">>", "2>&1", "2>/dev/null"}


class Problem(NamedTuple):
    path: tuple[str | int, ...]
    text: str
    fatal: bool = True


def problems(tasklet: Tasklet) -> Iterator[Problem]:
    names: set[str] = set()
    for g, group in enumerate(tasklet.functions):
        for a, action in enumerate(group.actions):
            path = ("functions", g, "actions", a)
            if action.name in names:
                yield Problem(path, f"there are two actions named '{action.name}': rename one")
            names.add(action.name)
            for problem in _action_problems(action):
                yield problem._replace(path=path + problem.path)
            if action.store_to in tasklet.secrets:
                text = "a secret is never stored, so it can't be set here: use another variable"
                yield Problem((*path, "store_to"), text)
    for name, default in tasklet.references():
        if default and name in tasklet.secrets:
            cure = "remove the default, which would be stored with each run"
            yield Problem(("secrets",), f"the secret ${name} has a default: {cure}")


def _action_problems(action: ActionSpec) -> Iterator[Problem]:
    if action.example_payload is not None and "payload" in action.args:
        yield Problem(("args",), "'payload' is the main argument's name: rename this one")
    known = ["payload", *(name.lower() for name in action.args)]
    for reference in action.references():
        if reference.argument and reference.argument.lower() not in known:
            hint = did_you_mean(reference.argument, known)
            yield Problem(("tool",), f"${reference.name} is not in 'args': add it, or {hint}")
    if action.tool and action.tool[0] != "ssh" and (found := _SHELL_OPERATORS & {*action.tool}):
        text = f"commands run with no shell, so '{min(found)}' is a plain word: use sh -c '...'"
        yield Problem(("tool",), text, fatal=False)
