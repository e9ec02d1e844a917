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
from graph_nerve.spec.action import ActionSpec
from graph_nerve.spec.namespaces import COMPANIONS, NAMESPACES
from graph_nerve.spec.skills import Skill
from graph_nerve.spec.tasklet import Tasklet

Definitions = list[tuple[ActionFactory, ActionSpec]]
McpTools = list[tuple[str, Action]]
"""Each tool of each MCP server, with the server's name."""
Warn = Callable[[str], None]


def build_catalog(
    tasklet: Tasklet,
    factories: list[ActionFactory],
    spawn: Spawn,
    tools: Iterable[Action],
    skills: Mapping[str, Skill],
) -> Catalog:
    """Builds the catalog. In a name clash, `tools` beat defined actions, which beat built-ins.

    There is a factory for each package, and the last one is the tasklet's own.
    """
    callers_tools = {action.name: action for action in tools}
    warn = factories[-1].run.warn
    definitions = [(factory, spec) for factory in factories for spec in factory.list_specs()]

    catalog = _make_defined_actions(definitions, spawn, callers_tools)
    mcp_tools = [pair for factory in factories for pair in factory.start_mcp_servers()]
    left_out = _unwanted_companions({*catalog, *callers_tools}, mcp_tools, definitions)
    _add_builtins(catalog, tasklet, factories, left_out, warn)
    if skills:
        _add_skill_reader(catalog, skills, warn)
    factories[-1].add_plugins(catalog, tasklet.namespaces)
    catalog |= _resolve_clashes(mcp_tools, {*catalog, read_output.name}, warn)
    _add_callers_tools(catalog, callers_tools, definitions)
    for factory, spec in definitions:
        if spec.replaces:
            replace_action(catalog, factory.make(spec, spawn, callers_tools.get(spec.name)), spec)
    check_chains(catalog)
    offer_jobs(catalog)
    for action in catalog.values():
        if action.states_timeout:
            action.description += f" Time limit: {action.timeout or tasklet.timeout:g} s."
    catalog = {read_output.name: read_output} | catalog
    # Built-ins go first, so tasklets share a prompt prefix and their own actions are near the task.
    return dict(sorted(catalog.items(), key=lambda entry: not entry[1].namespace))


def outline_catalog(tasklet: Tasklet, run: RunContext, skills: Mapping[str, Skill]) -> Catalog:
    """Builds a catalog to be read and never called, from the tasklet's files alone.

    It has no MCP tools, and a Python action lacks its function's schema and description.
    """
    factories: list[ActionFactory] = [OutlineFactory(box, run) for box in tasklet.toolboxes]
    return build_catalog(tasklet, factories, lambda spec, child: echo, (), skills)


def _make_defined_actions(
    definitions: Definitions, spawn: Spawn, callers_tools: Catalog
) -> Catalog:
    """Makes the actions that the files define, except those that replace another."""
    catalog: Catalog = {}
    for factory, spec in definitions:
        if spec.replaces:
            continue
        if spec.name in catalog:
            raise TaskletError(
                f"{factory.box.name}: two actions are named '{spec.name}': rename one, "
                "or use 'replaces'"
            )
        catalog[spec.name] = factory.make(spec, spawn, callers_tools.get(spec.name))
    return catalog


def _unwanted_companions(
    own_names: set[str], mcp_tools: McpTools, definitions: Definitions
) -> set[str]:
    """Returns the companion built-ins to leave out.

    A companion gives way if another action has its name, or if the built-in that it accompanies
    is overridden. It stays if a definition replaces the companion itself.
    """
    taken = own_names | {action.name for _, action in mcp_tools}
    replaced = {spec.replaces.rpartition(".")[2] for _, spec in definitions if spec.replaces}
    overridden = own_names | replaced
    unwanted = {
        companion
        for companion, accompanied in COMPANIONS.items()
        if companion in taken or accompanied in overridden
    }
    return unwanted - replaced


def _add_builtins(
    catalog: Catalog,
    tasklet: Tasklet,
    factories: list[ActionFactory],
    left_out: set[str],
    warn: Warn,
) -> None:
    for namespace in tasklet.namespaces:
        factory = _factory_for(namespace, tasklet, factories)
        for name in NAMESPACES.get(namespace, ()):
            if name in left_out:
                continue
            built_in = factory.make_builtin(f"{namespace}.{name}")
            if name not in catalog:
                catalog[name] = built_in
            elif built_in.confirm and not catalog[name].confirm:
                warn(
                    f"'{name}' hides the built-in action of that name, which asks for approval: "
                    "give it 'confirm: true', or another name"
                )


def _factory_for(namespace: str, tasklet: Tasklet, factories: list[ActionFactory]) -> ActionFactory:
    """Returns the tasklet's factory, or that of a package which has the documents or the target."""
    if namespace == "http":
        return next(factory for factory in factories if factory.box is tasklet.http_provider)
    if namespace == "rag":
        for factory in reversed(factories):
            if factory.box.rag:
                return factory
    return factories[-1]


def _add_skill_reader(catalog: Catalog, skills: Mapping[str, Skill], warn: Warn) -> None:
    from graph_nerve.actions.builtin.skills import read_skill

    if "read_skill" in catalog:
        warn("'read_skill' hides the built-in action that reads skills: give it another name")
    else:
        catalog["read_skill"] = read_skill(skills)


def _add_callers_tools(catalog: Catalog, callers_tools: Catalog, definitions: Definitions) -> None:
    """Adds the tools that stand in for no definition. Hiding an action keeps its `confirm`."""
    defined = {spec.name for _, spec in definitions}
    for name, tool in callers_tools.items():
        if name not in defined:
            confirm = tool.confirm or (name in catalog and catalog[name].confirm)
            catalog[name] = tool.model_copy(update={"confirm": confirm})


def _resolve_clashes(mcp_tools: McpTools, taken: set[str], warn: Warn) -> Catalog:
    """Returns the MCP tools by name, prefixing the server's name to any name that clashes."""
    uses = Counter([*taken, *(action.name for _, action in mcp_tools)])
    catalog: Catalog = {}
    for server, action in mcp_tools:
        name = action.name
        if uses[name] > 1:
            from graph_nerve.actions.mcp.tools import make_unique_name

            action.name = make_unique_name(server, name, {*uses, *catalog})
            warn(
                f"another action is named '{name}' too, so that of the MCP server '{server}' is "
                f"offered as '{action.name}': set its 'prefix' or 'tools' to choose otherwise"
            )
        catalog[action.name] = action
    return catalog
