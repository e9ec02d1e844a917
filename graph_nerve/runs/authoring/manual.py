"""The actions of a tasklet, described in Markdown."""

from contextlib import closing

from graph_nerve.actions.action import Catalog
from graph_nerve.graph.setup.assemble import make_agents
from graph_nerve.prompt.render import render
from graph_nerve.runs.options import Options, unstored_context
from graph_nerve.spec.load import load
from graph_nerve.spec.namespaces import APPEND_TARGET, NAMESPACES
from graph_nerve.spec.tasklet import Tasklet


def describe_actions(name: str | None, variables: dict[str, str]) -> str:
    """Describes a tasklet's actions, or all built-ins. It starts Python workers and MCP servers."""
    definition = load(name) if name else Tasklet(system_prompt="", using=tuple(NAMESPACES))
    if not name:  # Else `append_to_file` would be left out.
        variables = {APPEND_TARGET: "FILE"} | variables
    with closing(unstored_context(definition, Options(variables=variables))) as run:
        actions: Catalog = {}
        for agent in make_agents(run).values():
            actions |= agent.actions({"window": {"is_chat": False}})
        return render(
            "manual", actions=[action for action in actions.values() if not action.hidden]
        )
