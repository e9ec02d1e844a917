"""`run`, `resume` and `compile`."""

import secrets
import weakref
from collections.abc import Iterator
from typing import Unpack

from langgraph.config import get_stream_writer
from langgraph.types import Checkpointer

from graph_nerve.core import events
from graph_nerve.core.outcome import is_yes
from graph_nerve.core.run import FINAL, Run
from graph_nerve.core.settings import Settings
from graph_nerve.graph.assemble import Assembler
from graph_nerve.graph.build import Graph
from graph_nerve.graph.masking import masked_event
from graph_nerve.graph.session import Session
from graph_nerve.models.providers import DEFAULT_GENERATOR
from graph_nerve.runner.job import Job, answer_to, first_event
from graph_nerve.runner.options import (
    GraphOptions,
    Options,
    Source,
    choose_generator,
    given_variables,
    loaded,
    loose_inputs,
    new_recipe,
    revised_recipe,
    settings_of,
    tools_of,
)
from graph_nerve.spec.checks import endless
from graph_nerve.store.recipe import Recipe
from graph_nerve.store.runs import looks_generated, open_store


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
        started = masked_event(first_event(recipe, job.generator_name), job.session.mask)
        stored.create(recipe, [started])
        job.listener(started)
        return job.execute(list(_notices(recipe, options)))


def resume(run: Run | str, /, *, approve: bool | None = None, **options: Unpack[Options]) -> Run:
    """Carries on with a stored run. `approve` answers the one call that it is paused on."""
    approve = None if approve is None else is_yes(approve)
    with open_store() as store:
        stored = store.find(run)
        if stored.recipe().queue:
            from graph_nerve.runner.submit import requeue

            return requeue(stored, approve, options)
        with store.database.hold(stored.id):
            before = stored.summary()
            answer = answer_to(before, approve, options)
            if before.status in FINAL:
                return before
            recipe = revised_recipe(stored.recipe(), options)
            job = Job(stored, recipe, options)
            stored.reopen(recipe)
            return job.execute([events.RunResumed(generator=job.generator_name)], answer)


def compile(
    tasklet: Source,
    *,
    prompt: str | None = None,
    checkpointer: Checkpointer = None,
    **options: Unpack[GraphOptions],
) -> Graph:
    """The tasklet's LangGraph graph. Events go to its `custom` stream; nothing is stored."""
    tasklet = loaded(tasklet)
    session = Session(
        settings_of(options, Settings(), GraphOptions),
        tasklet.limits,
        loose_inputs(tasklet, given_variables(options)),
        listener=lambda event: get_stream_writer()(event),
    )
    weakref.finalize(session, session.processes.close)
    generator = choose_generator(tasklet, options.get("generator"))
    assembler = Assembler(session, generator, options.get("judge"), tools_of(options))
    return assembler.graph(tasklet, checkpointer, prompt)


def new_run_id() -> str:
    return next(filter(looks_generated, iter(lambda: secrets.token_hex(4), None)))


def _notices(recipe: Recipe, options: Options) -> Iterator[events.Notice]:
    tasklet = recipe.tasklet
    yield from (events.Notice(text=warning) for warning in tasklet.warnings)
    if recipe.generator == DEFAULT_GENERATOR and not (
        options.get("generator") or tasklet.generator
    ):
        yield events.Notice(
            level="info",
            text="this is the small built-in model; for a stronger one pass -G, "
            "such as -G ollama://qwen3 or -G openai://gpt-6-luna, or set NERVE_GENERATOR",
        )
    yield from (events.Notice(text=text) for text in endless(tasklet))
