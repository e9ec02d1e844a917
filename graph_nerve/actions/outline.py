"""A tasklet's catalog as far as its files tell it: to be read, never to be called."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack

from graph_nerve.actions.action import Action, Catalog
from graph_nerve.actions.catalog import ActionFactory, Spawn, build_catalog, declare, echo
from graph_nerve.actions.retriever import Retriever
from graph_nerve.context.run import RunContext
from graph_nerve.spec.action import ActionSpec
from graph_nerve.spec.skills import Skill
from graph_nerve.spec.tasklet import Tasklet, Toolbox


class _OutlineFactory(ActionFactory):
    """Makes actions that only have their schemas. It starts nothing, and needs no variable."""

    def __init__(self, box: Toolbox, run: RunContext) -> None:
        self.box, self.run, self._sandbox, self._variables = box, run, None, run.variables
        self.retriever = Retriever(box, run, run.variables, None, ExitStack())

    def start_mcp_servers(self) -> Iterator[tuple[str, Action]]:
        return iter(())

    def _implement(self, spec: ActionSpec, spawn: Spawn) -> Action:
        return self.make_builtin(spec.alias) if spec.alias else declare(spec, echo)


def outline_catalog(tasklet: Tasklet, run: RunContext, skills: Mapping[str, Skill]) -> Catalog:
    """It has no MCP tools, and a Python action lacks what its function would tell."""
    factories: list[ActionFactory] = [_OutlineFactory(box, run) for box in tasklet.toolboxes]
    return build_catalog(tasklet, factories, lambda spec, child: echo, (), skills)
