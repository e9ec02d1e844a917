"""All the actions of a tasklet, by name."""

from collections.abc import Iterable

from graph_nerve.core.errors import TaskletError
from graph_nerve.spec.namespaces import NAMESPACES
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.tools.action import Action, Catalog
from graph_nerve.tools.builtin.output import read_output
from graph_nerve.tools.chains import check_chains, substitute
from graph_nerve.tools.maker import Maker
from graph_nerve.tools.supplies import Supplies


def build_catalog(tasklet: Tasklet, supplies: Supplies, tools: Iterable[Action] = ()) -> Catalog:
    """By name, `tools` stand in for defined actions, and defined ones hide built-in ones."""
    given = {action.name: action for action in tools}
    makers = [Maker(box, supplies) for box in tasklet.toolboxes]
    catalog: Catalog = {}
    replacers = []
    for maker in makers:
        made = [maker.action(s, given.get(s.name)) for s in maker.box.actions if not s.replaces]
        replacers += [(maker, spec) for spec in maker.box.actions if spec.replaces]
        for action in (*made, *(given.get(one.name, one) for one in maker.served())):
            if catalog.setdefault(action.name, action) is not action:
                raise TaskletError(
                    f"{maker.box.name}: two actions are named '{action.name}': rename one, "
                    "use 'replaces', or leave it out of its server's 'tools'"
                )
    replacing = {spec.name for _, spec in replacers}
    catalog |= {name: one for name, one in given.items() if name not in (*catalog, *replacing)}
    for space in tasklet.namespaces:
        owner = next((m for m in makers[::-1] if space == "rag" and m.box.rag), makers[-1])
        for name in NAMESPACES[space]:
            if name not in catalog:
                catalog[name] = owner.builtin(f"{space}.{name}")
    for maker, spec in replacers:
        substitute(catalog, maker.action(spec, given.get(spec.name)), spec)
    check_chains(catalog)
    if any(not action.ends for action in catalog.values()):
        catalog = {read_output.name: read_output} | catalog
    # Built-ins first: tasklets then share a prefix, and their own actions stand nearest the task.
    return dict(sorted(catalog.items(), key=lambda entry: not entry[1].namespace))
