"""All the actions of a tasklet, by name."""

from collections.abc import Iterable
from importlib import import_module

from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.tools.action import Action
from graph_nerve.tools.authored import configured, declared
from graph_nerve.tools.langchain_tool import ToolLike, adopt

Catalog = dict[str, Action]


def build_catalog(tasklet: Tasklet, tools: Iterable[ToolLike] = ()) -> Catalog:
    """By name, `tools` replace the tasklet's own actions, and those replace built-in ones."""
    given = {action.name: action for action in map(adopt, tools)}
    catalog = {
        spec.name: configured(given.get(spec.name) or declared(spec, tasklet), spec)
        for spec in tasklet.actions
    }
    for action in (*given.values(), *_builtins(tasklet.namespaces)):
        catalog.setdefault(action.name, action)
    return catalog


def _builtins(namespaces: list[str]) -> list[Action]:
    modules = [import_module(f"graph_nerve.tools.builtin.{name}") for name in namespaces]
    return [action for module in modules for action in module.ACTIONS]
