"""The public functions that start a run, carry on with one, or compile its graph."""

import secrets
import warnings
import weakref
from contextlib import closing
from dataclasses import replace
from typing import Any

from langgraph.config import get_stream_writer
from langgraph.store.base import BaseStore
from langgraph.types import Checkpointer

from graph_nerve.context.config import RunConfig
from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import Event, Notice
from graph_nerve.core.outcome import is_yes
from graph_nerve.core.run import FINAL, RunSummary
from graph_nerve.graph.compiled import compile_standalone
from graph_nerve.graph.fan_out import Graph
from graph_nerve.graph.setup.assemble import make_agents
from graph_nerve.runs.execution.ending import change_gate
from graph_nerve.runs.execution.execution import Execution
from graph_nerve.runs.execution.notifications import deliver_notifications
from graph_nerve.runs.execution.reopening import config_to_resume
from graph_nerve.runs.options import (
    Options,
    Source,
    choose_generator,
    ensure_loaded,
    new_config,
    revise_config,
    unstored_context,
)
from graph_nerve.runs.queue.follow import cancel_all
from graph_nerve.runs.result import Run
from graph_nerve.store.runs import looks_generated, open_store


def run(
    tasklet: Source, *, prompt: str | None = None, run_id: str | None = None, **options: Any
) -> Run:
    """Runs a tasklet or workflow, and stores the run.

    Args:
        tasklet: What `load` returns, or the path or name that it takes.
        prompt: The task. It overrides the tasklet's own.
        run_id: The new run's id. By default one is generated.
        **options: Any of these, and any flag of the command, with `_` for `-`:
            generator, judge: A generator string, or a LangChain chat model.
            variables: The values of `$NAME`, as `-D` sets them.
            tools: Functions or LangChain tools, to offer as actions.
            model_options: More fields for each request to the model.
            on_event: Called with each stored event.
            on_delta: Called with each piece of a reply or of a command's output.
            ask: Called with each request for approval. Without it, the run pauses.
            approver: The name of whoever answers approvals, for their events.
            ask_user: Called with each question of the model's. Without it, the run pauses.
            hooks: Your own hooks, written as a tasklet's are. They run before the tasklet's.
            attach: Paths of text files, pictures or PDFs that go with the prompt.
            working_folder: The folder to use in place of the current one.
            pause_after: Take this many steps, then pause.

    Returns:
        The run once it has stopped. Check its `status`: a failure is not raised.

    Raises:
        UsageError: Something is wrong or missing, and nothing ran.
    """
    given = Options.of(options)
    return start(new_config(ensure_loaded(tasklet), prompt, given), run_id, given)


def start(config: RunConfig, run_id: str | None, options: Options) -> Run:
    with (
        open_store(options.store) as store,
        store.reserve(run_id or new_run_id()) as stored,
        closing(Execution(stored, config, options)) as execution,
    ):
        return Run.of(execution.begin(config))


def resume(
    run: RunSummary | str,
    /,
    *,
    approve: bool | None = None,
    call: str | None = None,
    prompt: str | None = None,
    **options: Any,
) -> Run:
    """Carries on with a stored run from where it stopped.

    Args:
        run: A `Run`, its id, or a unique prefix of its id.
        approve: Allows or denies the call that the run is paused on.
        call: The `key` of the call to answer, if several wait. By default it is the first.
        prompt: The answer to the run's question, or else a message that begins a new turn.
        **options: As for `run`. Tools and model objects are not stored, so pass them again.

    Returns:
        The run once it has stopped again. Without a `prompt`, a finished one stays as it is.
    """
    if call is not None and approve is None:
        raise UsageError("--call names the call to answer: add --approve or --deny")
    approve = None if approve is None else is_yes(approve)
    return carry_on(run, Options.of(options), approve, call, prompt)


def carry_on(
    run: RunSummary | str,
    given: Options,
    approve: bool | None = None,
    call: str | None = None,
    prompt: str | None = None,
) -> Run:
    with open_store(given.store) as store:
        stored = store.find(run)
        earlier = stored.config()
        if earlier.has_notifications and (not earlier.queue or stored.summary().status in FINAL):
            deliver_notifications(stored, given)  # Else the worker that takes the run will.
        has_only_gate = given.settings.get("fail_if") and prompt is None and approve is None
        if has_only_gate and stored.summary().status == "complete":
            return Run.of(change_gate(stored, given))
        if earlier.queue:
            from graph_nerve.runs.queue.submit import requeue

            return Run.of(requeue(stored, approve, call, prompt, given))
        with store.database.hold(stored.id):
            before = stored.summary()
            if before.status in FINAL and prompt is None and approve is None:
                return Run.of(before)
            config = config_to_resume(revise_config(stored.config(), given), stored, given, prompt)
            with closing(Execution(stored, config, given)) as execution:
                return Run.of(execution.resume(config, approve, call, prompt))


def cancel(run: RunSummary | str, /) -> Run:
    """Ends a queued, running or paused run, in any process, and waits up to 15 s for it.

    Args:
        run: A `Run`, its id, or a unique prefix of its id.

    Returns:
        The run. One that had ended keeps its status.
    """
    with open_store() as store:
        return Run.of(cancel_all([store.find(run)])[0])


def compile(
    tasklet: Source,
    *,
    prompt: str | None = None,
    checkpointer: Checkpointer = None,
    store: BaseStore | None = None,
    context_schema: type | None = None,
    **options: Any,
) -> Graph:
    """Returns the LangGraph graph of a tasklet or workflow. Its runs are not stored.

    Args:
        tasklet: What `load` returns, or the path or name that it takes.
        prompt: The task, for an input that brings none.
        checkpointer: A LangGraph checkpointer. Approvals need one.
        store: A LangGraph store, for tools and for the tasklet's `memory_store`.
        context_schema: The type of the `context` that your tools read.
        **options: `generator`, `judge`, `variables`, `tools`, `hooks` and the flags, as for `run`.
            Events go to the graph's `custom` stream.
    """
    tasklet = ensure_loaded(tasklet)
    given = Options.of(options, ("generator", "judge", "variables", "tools", "hooks"))
    given = replace(
        given,
        generator=choose_generator(tasklet, given.generator),
        on_event=_write_to_stream,
    )
    context = unstored_context(tasklet, given)
    weakref.finalize(context, context.processes.close)
    if context.config.has_notifications:
        context.warn("a graph from `compile` runs no on_pause or on_finish: its caller has the run")
    agents = make_agents(context, given.tools, prompt)
    return compile_standalone(context, agents, checkpointer, store, context_schema)


def _write_to_stream(event: Event) -> None:
    try:
        write = get_stream_writer()
    except (RuntimeError, KeyError):  # The graph is being compiled, so it has no stream.
        if isinstance(event, Notice):
            warnings.warn(event.text, stacklevel=2)
    else:
        write(event)


def new_run_id() -> str:
    return next(filter(looks_generated, iter(lambda: secrets.token_hex(4), None)))
