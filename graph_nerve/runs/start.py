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
from graph_nerve.models.generators import choose_generator
from graph_nerve.runs.batch.results_file import update_results_of
from graph_nerve.runs.execution.ending import change_gate
from graph_nerve.runs.execution.execution import Execution
from graph_nerve.runs.execution.notifications import deliver_notifications
from graph_nerve.runs.execution.reopening import Reply, config_to_resume
from graph_nerve.runs.options import (
    Options,
    Source,
    ensure_loaded,
    new_config,
    revise_config,
    unstored_context,
)
from graph_nerve.runs.queue.follow import cancel_all
from graph_nerve.runs.result import Run
from graph_nerve.store.runs import looks_generated, open_store
from graph_nerve.store.stored_run import StoredRun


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
    parsed = Options.of(options)
    return start(new_config(ensure_loaded(tasklet), prompt, parsed), run_id, parsed)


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
    parsed = Options.of(options)
    stopped = carry_on(run, Reply(approve=approve, call=call, text=prompt), parsed)
    note = update_results_of(stopped.run_id)
    if note and parsed.listener:
        parsed.listener(Notice(level="info", text=note, run_id=stopped.run_id))
    return stopped


def carry_on(run: RunSummary | str, reply: Reply, options: Options) -> Run:
    """Gives a stopped run the reply, and waits until it stops again, here or on a worker."""
    with open_store(options.store) as store:
        stored = store.find(run)
        config = stored.config()
        # A worker that takes a queued run delivers its notifications itself.
        if config.has_notifications and (not config.queue or stored.summary().status in FINAL):
            deliver_notifications(stored, options)
        has_only_gate = options.settings.get("fail_if") and reply.is_empty
        if has_only_gate and stored.summary().status == "complete":
            return Run.of(change_gate(stored, options))
        if config.queue:
            from graph_nerve.runs.queue.submit import carry_on_with_workers

            return Run.of(carry_on_with_workers(stored, reply, options))
        return Run.of(_carry_on_here(stored, reply, options))


def _carry_on_here(stored: StoredRun, reply: Reply, options: Options) -> RunSummary:
    with stored.database.hold(stored.id):
        before = stored.summary()
        if before.status in FINAL and reply.is_empty:
            return before
        config = revise_config(stored.config(), options)
        config = config_to_resume(config, stored, options, reply.text)
        with closing(Execution(stored, config, options)) as execution:
            return execution.resume(config, reply)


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
    parsed = Options.of(options, ("generator", "judge", "variables", "tools", "hooks"))
    parsed = replace(
        parsed,
        generator=choose_generator(tasklet, parsed.generator),
        on_event=_write_to_stream,
    )
    context = unstored_context(tasklet, parsed)
    weakref.finalize(context, context.processes.close)
    if context.config.has_notifications:
        context.warn("a graph from `compile` runs no on_pause or on_finish: its caller has the run")
    agents = make_agents(context, parsed.tools, prompt)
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
    while True:
        run_id = secrets.token_hex(4)
        if looks_generated(run_id):
            return run_id
