"""Putting together the agents of a run, at any depth."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial

from graph_nerve.actions.action import Action, Catalog, Handler
from graph_nerve.actions.catalog import build_catalog
from graph_nerve.actions.factory import ActionFactory
from graph_nerve.agent import Agent
from graph_nerve.context.run import RunContext
from graph_nerve.context.scope import Scope
from graph_nerve.core.errors import UsageError
from graph_nerve.core.variables import Variables
from graph_nerve.graph.setup import read_only
from graph_nerve.graph.setup.briefing import write_briefing
from graph_nerve.graph.setup.catalogs import Catalogs, Update
from graph_nerve.graph.setup.fallbacks import check_fallbacks, fallback_for
from graph_nerve.graph.setup.hooks import add_hooks, outermost_hooks
from graph_nerve.graph.setup.sandboxes import sandbox_for, sandbox_from_flag
from graph_nerve.graph.setup.sub_agents import sub_agent_handler
from graph_nerve.models.connect import GeneratorLike, name_of
from graph_nerve.models.generators import make_absolute, provider_name
from graph_nerve.spec.action import ActionSpec
from graph_nerve.spec.references import look_up
from graph_nerve.spec.remote import require_trust, require_trust_in_copies
from graph_nerve.spec.skills import find_skills
from graph_nerve.spec.tasklet import Tasklet


def make_agents(
    run: RunContext, tools: Sequence[Action] = (), prompt: str | None = None
) -> dict[str, Agent]:
    """Returns the tasklet's agent, or one for each stage of the workflow, by name.

    `tools` are the caller's own actions, and `prompt` is the task if a graph's input has none.
    """
    definition, chosen = run.config.tasklet, name_of(run.generator)
    require_trust(definition.folder)  # It may have been revoked since the run was stored.
    require_trust_in_copies(run.config.snapshots)
    # A tasklet's `model_options` are for its own provider, and another would refuse them.
    fits = provider_name(definition.generator or chosen) == provider_name(chosen)
    options = (definition.model_options if fits else {}) | run.settings.model_options
    sandbox = sandbox_for(definition, run, sandbox_from_flag(definition, run))
    hooks = outermost_hooks(run.config, sandbox)
    if run.settings.read_only:
        read_only.check_guards(definition)
    if run.generator:  # Without one, we only list the actions.
        check_fallbacks(run)
    fallback = fallback_for(definition, run, run.config.fallback)
    if isinstance(definition, Tasklet):
        agent = Agent(definition, Scope(run), run.generator, options, sandbox, prompt, hooks=hooks)
        return {definition.name: _add_actions(replace(agent, fallback=fallback), tools)}
    stages = {}
    for name, tasklet in definition.children.items():
        named = definition.tasks[name].generator
        if definition.tasks[name].tasklet:  # Several stages may share the file.
            tasklet = tasklet.model_copy(update={"name": name})
        own = make_absolute(named, definition.folder) if named else _own_generator(tasklet)
        task = None if tasklet.prompt else prompt
        inherited = Agent(tasklet, Scope(run), run.generator, options, sandbox, task, "stage")
        inherited = replace(inherited, hooks=hooks, fallback=fallback)
        stages[name] = _add_actions(_apply_own_keys(inherited, own), tools)
    return stages


def _spawn(parent: Agent, spec: ActionSpec, child: Tasklet) -> Handler:
    own = _own_generator(child)
    if spec.judge:
        own = parent.run.judge or own or os.environ.get("NERVE_JUDGE")
    if spec.timeout:
        limits = child.limits.model_copy(update={"time": spec.timeout})
        child = child.model_copy(update={"limits": limits})
    inherited = replace(parent, tasklet=child, role="sub-agent", prompt=None)
    return sub_agent_handler(_add_actions(_apply_own_keys(inherited, own)))


def _apply_own_keys(agent: Agent, own_generator: GeneratorLike | None) -> Agent:
    """Overrides what a child has inherited with its own models, model options and sandbox.

    Its hooks are added to those that it has inherited.
    """
    sandbox = sandbox_for(agent.tasklet, agent.run, agent.sandbox)
    inherited_options = {} if own_generator else agent.model_options
    return replace(
        agent,
        generator=own_generator or agent.generator,
        is_pinned=bool(own_generator),
        fallback=fallback_for(agent.tasklet, agent.run, agent.fallback),
        model_options={**inherited_options, **agent.tasklet.model_options},
        sandbox=sandbox,
        hooks=add_hooks(agent.hooks, agent.tasklet, sandbox),
    )


def _own_generator(tasklet: Tasklet) -> GeneratorLike | None:
    return make_absolute(tasklet.generator, tasklet.folder) if tasklet.generator else None


def _add_actions(agent: Agent, tools: Sequence[Action] = ()) -> Agent:
    run, tasklet = agent.run, agent.tasklet
    if tools and agent.sandbox:
        raise UsageError(
            f"{tools[0].name} would run in this process, outside the sandbox: "
            "put it in a file, and name that with 'python:' in the tasklet"
        )
    skills = find_skills(run.skill_folders(tasklet), run.warn)
    wanted = [reference for box in tasklet.toolboxes for reference in box.startup_references()]

    def build(variables: Variables, processes: ExitStack) -> tuple[Catalog, Update]:
        factories = [
            ActionFactory(box, run, variables, agent.sandbox, processes)
            for box in tasklet.toolboxes
        ]
        catalog = build_catalog(tasklet, factories, partial(_spawn, agent), tools, skills)
        if run.settings.read_only:
            catalog = read_only.withhold_actions(agent, catalog, variables)
        for action in catalog.values():
            if action.prepare and run.generator:  # Without one, we only list them.
                action.prepare()
        return catalog, partial(_follow_servers, agent, factories, variables)

    catalogs = Catalogs(run, [reference.name for reference in wanted], build)
    needed = (reference.name for reference in wanted if reference.default is None)
    if not run.is_compiled and all(look_up(name, run.variables) is not None for name in needed):
        catalogs.get(run.variables, None)  # Now, so that an error shows before the first step.
    briefing = write_briefing(agent, skills)
    if run.settings.read_only:
        briefing |= read_only.BRIEFING
    return replace(
        agent, catalog_for=catalogs.get, update_catalog=catalogs.update, briefing=briefing
    )


def _follow_servers(
    agent: Agent, factories: list[ActionFactory], variables: Variables, catalog: Catalog
) -> Catalog:
    updated = catalog
    for factory in factories:
        updated = factory.follow_mcp_servers(updated)
    if updated is not catalog and agent.run.settings.read_only:
        return read_only.withhold_actions(agent, updated, variables)
    return updated
