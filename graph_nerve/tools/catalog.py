"""All the actions of a tasklet, by name."""

from collections import Counter
from collections.abc import Callable, Iterable

from graph_nerve.core.errors import TaskletError
from graph_nerve.spec.namespaces import NAMESPACES
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.tools.action import Action, Catalog
from graph_nerve.tools.builtin.output import read_output
from graph_nerve.tools.chains import check_chains, substitute
from graph_nerve.tools.maker import Maker
from graph_nerve.tools.supplies import Supplies


def build_catalog(tasklet: Tasklet, supplies: Supplies, tools: Iterable[Action] = ()) -> Catalog:
    """By name, `tools` stand in for other actions, and defined ones hide built-in ones."""
    given = {action.name: action for action in tools}
    makers = [Maker(box, supplies) for box in tasklet.toolboxes]
    catalog: Catalog = {}
    replacers = []
    for maker in makers:
        made = [maker.action(s, given.get(s.name)) for s in maker.box.actions if not s.replaces]
        replacers += [(maker, spec) for spec in maker.box.actions if spec.replaces]
        for action in made:
            if catalog.setdefault(action.name, action) is not action:
                raise TaskletError(
                    f"{maker.box.name}: two actions are named '{action.name}': rename one, "
                    "or use 'replaces'"
                )
    defined = {*catalog, *(spec.name for _, spec in replacers)}
    for space in tasklet.namespaces:
        owner = next((m for m in makers[::-1] if space == "rag" and m.box.rag), makers[-1])
        for name in NAMESPACES[space]:
            built_in = owner.builtin(f"{space}.{name}")
            if catalog.setdefault(name, built_in).confirm < built_in.confirm:
                supplies.notify(
                    f"'{name}' hides the built-in action of that name, which asks for approval: "
                    "give it 'confirm: true', or another name"
                )
    served = [pair for maker in makers for pair in maker.served()]
    catalog |= _without_clashes(served, {*catalog, read_output.name}, supplies.notify)
    for name in (name for name in given if name not in defined):
        asks = given[name].confirm or (name in catalog and catalog[name].confirm)
        catalog[name] = given[name].model_copy(update={"confirm": asks})
    for maker, spec in replacers:
        substitute(catalog, maker.action(spec, given.get(spec.name)), spec)
    check_chains(catalog)
    if any(not action.ends for action in catalog.values()):
        catalog = {read_output.name: read_output} | catalog
    # Built-ins first: tasklets then share a prefix, and their own actions stand nearest the task.
    return dict(sorted(catalog.items(), key=lambda entry: not entry[1].namespace))


def _without_clashes(
    served: list[tuple[str, Action]], taken: set[str], notify: Callable[[str], None]
) -> Catalog:
    """An MCP tool whose name another action has too gets its server's name as a prefix."""
    uses = Counter([*taken, *(action.name for _, action in served)])
    catalog: Catalog = {}
    for server, action in served:
        if uses[name := action.name] > 1:
            from graph_nerve.tools.mcp_tools import free_name

            action.name = free_name(server, name, {*uses, *catalog})
            notify(
                f"another action is named '{name}' too, so that of the MCP server '{server}' is "
                f"offered as '{action.name}': set its 'prefix' or 'tools' to choose otherwise"
            )
        catalog[action.name] = action
    return catalog
