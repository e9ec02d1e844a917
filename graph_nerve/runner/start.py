"""`run`, `resume` and `compile`."""

import secrets
from collections.abc import Iterator
from typing import Unpack

from langgraph.config import get_stream_writer
from langgraph.types import Checkpointer

from graph_nerve.core import events
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import Run
from graph_nerve.core.settings import Settings
from graph_nerve.graph.agent import Agent
from graph_nerve.graph.build import Graph, build
from graph_nerve.graph.session import Session, split_secrets
from graph_nerve.models.providers import DEFAULT_GENERATOR
from graph_nerve.runner.job import Job
from graph_nerve.runner.options import (
    GraphOptions,
    Options,
    Source,
    choose_generator,
    given_variables,
    loaded,
    new_recipe,
    revised_recipe,
    settings_of,
)
from graph_nerve.spec.variables import Reference, resolve
from graph_nerve.store.recipe import Recipe
from graph_nerve.store.runs import open_store
from graph_nerve.tools.catalog import build_catalog

FINAL = ("complete", "impossible", "stuck")


def run(
    tasklet: Source,
    *,
    prompt: str | None = None,
    run_id: str | None = None,
    **options: Unpack[Options],
) -> Run:
    """Runs a tasklet as a stored run. Raises `UsageError` if nothing could start."""
    recipe = new_recipe(loaded(tasklet), prompt, options)
    with open_store() as store, store.new(run_id or new_run_id()) as stored:
        job = Job(stored, recipe, options)
        started = first_event(recipe, job.generator_name)
        stored.create(recipe, [started])
        job.listener(started)
        return job.execute(list(_notices(recipe, options)))


def resume(run_id: str, *, approve: bool | None = None, **options: Unpack[Options]) -> Run:
    """Carries on with a stored run. `approve` answers the one call that it is paused on."""
    with open_store() as store:
        stored = store.find(run_id)
        with store.database.hold(stored.id):
            before = stored.summary()
            if approve is not None and before.approval is None:
                raise UsageError(f"run {stored.id} waits for no approval: resume it without one")
            if before.status in FINAL:
                return before
            recipe = revised_recipe(stored.recipe(), options)
            job = Job(stored, recipe, options)
            stored.reopen(recipe)
            return job.execute([events.RunResumed(generator=job.generator_name)], approve)


def compile(
    tasklet: Source,
    *,
    prompt: str | None = None,
    checkpointer: Checkpointer = None,
    **options: Unpack[GraphOptions],
) -> Graph:
    """The tasklet's LangGraph graph. Events go to its `custom` stream; nothing is stored."""
    tasklet = loaded(tasklet)
    optional = [Reference(name, "") for name, _ in tasklet.references()]  # The input may have them.
    values = resolve(optional, given_variables(options))
    variables, secret_values = split_secrets(values, tasklet.secrets)
    session = Session(
        settings_of(options, Settings()),
        tasklet.limits,
        secret_values,
        listener=lambda event: get_stream_writer()(event),
    )
    catalog = build_catalog(tasklet, options.get("tools") or ())
    generator = choose_generator(tasklet, options.get("generator"))
    return build(Agent(tasklet, catalog, generator, session, prompt, variables), checkpointer)


def new_run_id() -> str:
    return secrets.token_hex(4)


def first_event(recipe: Recipe, generator: str) -> events.RunStarted:
    return events.RunStarted(
        tasklet=recipe.tasklet.name,
        generator=generator,
        prompt=recipe.prompt,
        variables=recipe.variables,
    )


def _notices(recipe: Recipe, options: Options) -> Iterator[events.Notice]:
    tasklet = recipe.tasklet
    yield from (events.Notice(text=warning) for warning in tasklet.warnings)
    if recipe.generator == DEFAULT_GENERATOR and not (
        options.get("generator") or tasklet.generator
    ):
        yield events.Notice(
            level="info",
            text="this is the small built-in model; for a stronger one pass -G, "
            "such as -G ollama://qwen3 or -G openai://gpt-5-mini, or set NERVE_GENERATOR",
        )
    if not tasklet.can_finish:
        yield events.Notice(
            text="this tasklet has no way to finish, so it will run until a limit: "
            "add 'task' to 'using', or 'complete_task: true' to an action"
        )
