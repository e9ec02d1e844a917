"""The actions of a tasklet, described in Markdown."""

from contextlib import closing

from graph_nerve.core.settings import Settings
from graph_nerve.graph.assemble import Assembler
from graph_nerve.graph.confinement import sandbox_for
from graph_nerve.graph.session import Session
from graph_nerve.prompting.render import render
from graph_nerve.runner.options import loose_inputs
from graph_nerve.spec.load import load
from graph_nerve.spec.namespaces import NAMESPACES
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.tools.action import Catalog
from graph_nerve.tools.catalog import build_catalog


def manual(name: str | None, variables: dict[str, str]) -> str:
    """With no name, it describes every built-in. Python tools and MCP servers are started."""
    definition = load(name) if name else Tasklet(system_prompt="", using=tuple(NAMESPACES))
    tasklets = [definition] if isinstance(definition, Tasklet) else definition.children.values()
    inputs = loose_inputs(definition, variables)
    with closing(Session(Settings(), definition.limits, inputs)) as session:
        outer = sandbox_for(definition, session, None)
        actions: Catalog = {}
        for one in tasklets:
            sandbox = outer if one is definition else sandbox_for(one, session, outer)
            supplies = Assembler(session, "", sandbox=sandbox).supplies("", pinned=False)
            actions |= build_catalog(one, supplies)
        return render("manual", actions=[one for one in actions.values() if not one.hidden])
