"""The actions of a namespace that a plugin provides."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from graph_nerve.core.errors import UsageError
from graph_nerve.core.text import did_you_mean, first_line
from graph_nerve.machine.plugins import load_plugin
from graph_nerve.spec.namespaces import NAMESPACES
from graph_nerve.spec.section import Problem
from graph_nerve.spec.tasklet import Toolbox

if TYPE_CHECKING:  # Unless a plugin is named, `check` finds errors without LangChain.
    from graph_nerve.actions.action import Action, Catalog


def plugin_actions(space: str, *, is_sandboxed: bool) -> "Catalog":
    from graph_nerve.actions.langchain_tool import adopt_tool

    if is_sandboxed:
        raise UsageError(
            f"the namespace '{space}' is a plugin, and would run in this process, outside the "
            "sandbox: import its functions in a file, and name that with 'python:' in the tasklet"
        )
    found, label = load_plugin("namespace", space)
    cure = "make it a list of functions or LangChain tools"
    if not isinstance(found, list | tuple):
        raise UsageError(f"{label} is a {type(found).__name__}: {cure}")
    actions: Catalog = {}
    for number, tool in enumerate(found, 1):
        try:
            action = adopt_tool(tool)
        except Exception as error:
            raise UsageError(
                f"{label} has a bad item {number} ({first_line(error)}): {cure}"
            ) from error
        if action.name in actions or not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", action.name):
            cure = "give each a name of its own, of up to 64 letters, digits, _ and -"
            raise UsageError(f"{label} has an action named '{action.name}': {cure}")
        actions[action.name] = action.model_copy(update={"namespace": space})
    return actions


def plugin_action(full_name: str, *, is_sandboxed: bool) -> "Action":
    space, _, name = full_name.partition(".")
    actions = plugin_actions(space, is_sandboxed=is_sandboxed)
    if name not in actions:
        raise UsageError(f"the namespace '{space}' has no '{name}': {did_you_mean(name, actions)}")
    return actions[name]


def add_plugins(
    catalog: "Catalog", spaces: Iterable[str], warn: Callable[[str], None], *, is_sandboxed: bool
) -> None:
    """Adds the actions of the plugins among `spaces`, under the names that are still free."""
    for space in spaces:
        if space in NAMESPACES:
            continue
        for name, action in plugin_actions(space, is_sandboxed=is_sandboxed).items():
            if name != "read_output" and name not in catalog:
                catalog[name] = action
            else:
                warn(
                    f"another action is named '{name}', so that of the plugin is left out: "
                    f"give it another name with 'alias: {space}.{name}'"
                )


def action_names(space: str) -> Iterable[str]:
    """Returns the names in any namespace, or none if its plugin is broken."""
    try:
        return NAMESPACES.get(space) or plugin_actions(space, is_sandboxed=False)
    except UsageError:
        return ()


def find_plugin_problems(box: Toolbox) -> Iterator[Problem]:
    """Loads the plugins that `box` names, and yields what a run would refuse."""
    is_sandboxed = box.sandbox is not None
    named = [(("using", index), space) for index, space in enumerate(box.using)]
    aliases = [
        ((*path, "alias"), spec.alias) for path, spec in box.actions_with_paths() if spec.alias
    ]
    for path, name in (*named, *aliases):
        if name.partition(".")[0] not in (*NAMESPACES, "*"):
            try:
                load = plugin_action if path[-1] == "alias" else plugin_actions
                load(name, is_sandboxed=is_sandboxed)
            except UsageError as error:
                yield Problem(path, str(error))
