"""Building a tasklet's catalog: all its actions, by name, from their definitions."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from graph_nerve.actions.action import Action, Catalog
from graph_nerve.actions.builtin.output import read_output
from graph_nerve.actions.builtin.shell import offer_jobs
from graph_nerve.actions.chains import check_chains, replace_action
from graph_nerve.actions.factory import ActionFactory, OutlineFactory, Spawn, echo
from graph_nerve.context.run import RunContext
from graph_nerve.core.errors import TaskletError
from graph_nerve.spec.namespaces import COMPANIONS, NAMESPACES
from graph_nerve.spec.skills import Skill
from graph_nerve.spec.tasklet import Tasklet


def build_catalog(
    tasklet: Tasklet,
    factories: "list[ActionFactory]",
    spawn: Spawn,
    tools: Iterable[Action],
    skills: Mapping[str, Skill],
) -> Catalog:
    """Builds the catalog. In a name clash, `tools` beat defined actions, which beat built-ins."""
    given = {action.name: action for action in tools}
    warn = factories[-1].run.warn
    definitions = [(factory, spec) for factory in factories for spec in factory.box.actions]
    catalog: Catalog = {}
    for factory, spec in definitions:
        if spec.replaces:
            continue
        if spec.name in catalog:
            raise TaskletError(
                f"{factory.box.name}: two actions are named '{spec.name}': rename one, "
                "or use 'replaces'"
            )
        catalog[spec.name] = factory.make(spec, spawn, given.get(spec.name))
    from_servers = [pair for factory in factories for pair in factory.start_mcp_servers()]
    claimed = {*catalog, *given, *(action.name for _, action in from_servers)}
    replaced = {(spec.replaces or "").rpartition(".")[2] for _, spec in definitions}
    overridden = {*catalog, *given, *replaced}
    left_out = {new for new, old in COMPANIONS.items() if new in claimed or old in overridden}
    for space in tasklet.namespaces:
        owner = next((f for f in factories[::-1] if space == "rag" and f.box.rag), factories[-1])
        for name in (name for name in NAMESPACES.get(space, ()) if name not in left_out - replaced):
            built_in = owner.make_builtin(f"{space}.{name}")
            if catalog.setdefault(name, built_in).confirm < built_in.confirm:
                warn(
                    f"'{name}' hides the built-in action of that name, which asks for approval: "
                    "give it 'confirm: true', or another name"
                )
    if skills:
        from graph_nerve.actions.builtin.skills import read_skill

        if catalog.setdefault("read_skill", reader := read_skill(skills)) is not reader:
            warn("'read_skill' hides the built-in action that reads skills: give it another name")
    factories[-1].add_plugins(catalog, tasklet.namespaces)
    catalog |= _resolve_clashes(from_servers, {*catalog, read_output.name}, warn)
    defined = {spec.name for _, spec in definitions}
    for name in (name for name in given if name not in defined):
        asks = given[name].confirm or (name in catalog and catalog[name].confirm)
        catalog[name] = given[name].model_copy(update={"confirm": asks})
    for factory, spec in definitions:
        if spec.replaces:
            replace_action(catalog, factory.make(spec, spawn, given.get(spec.name)), spec)
    check_chains(catalog)
    offer_jobs(catalog)
    for action in (one for one in catalog.values() if one.states_timeout):
        action.description += f" Time limit: {action.timeout or tasklet.timeout:g} s."
    catalog = {read_output.name: read_output} | catalog
    # Built-ins go first, so tasklets share a prompt prefix and their own actions are near the task.
    return dict(sorted(catalog.items(), key=lambda entry: not entry[1].namespace))


def outline_catalog(tasklet: Tasklet, run: RunContext, skills: Mapping[str, Skill]) -> Catalog:
    """It has no MCP tools, and a Python action lacks what its function would tell."""
    factories: list[ActionFactory] = [OutlineFactory(box, run) for box in tasklet.toolboxes]
    return build_catalog(tasklet, factories, lambda spec, child: echo, (), skills)


def _resolve_clashes(
    served: list[tuple[str, Action]], taken: set[str], notify: Callable[[str], None]
) -> Catalog:
    """Returns the MCP tools by name, prefixing the server's name to any name that clashes."""
    uses = Counter([*taken, *(action.name for _, action in served)])
    catalog: Catalog = {}
    for server, action in served:
        if uses[name := action.name] > 1:
            from graph_nerve.actions.mcp.tools import make_unique_name

            action.name = make_unique_name(server, name, {*uses, *catalog})
            notify(
                f"another action is named '{name}' too, so that of the MCP server '{server}' is "
                f"offered as '{action.name}': set its 'prefix' or 'tools' to choose otherwise"
            )
        catalog[action.name] = action
    return catalog
