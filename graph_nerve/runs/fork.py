"""A new run that starts from a step of a stored one."""

from collections.abc import Iterable
from contextlib import closing
from numbers import Integral
from typing import Any

from graph_nerve.core import events
from graph_nerve.core.arguments import require_type
from graph_nerve.core.errors import UsageError
from graph_nerve.core.keys import CallKey
from graph_nerve.core.run import RunSummary, events_through_step
from graph_nerve.runs.execution.execution import Execution
from graph_nerve.runs.execution.reopening import end_yes, make_message, take_current_hooks
from graph_nerve.runs.options import Options, revise_config
from graph_nerve.runs.result import Run
from graph_nerve.runs.start import new_run_id
from graph_nerve.spec.workflow import Workflow
from graph_nerve.store.runs import open_store


def fork(
    run: RunSummary | str,
    /,
    *,
    step: int,
    prompt: str | None = None,
    run_id: str | None = None,
    **options: Any,
) -> Run:
    """Starts a new run from a step of a stored one, which stays as it is.

    Args:
        run: A `Run`, its id, or a unique prefix of its id.
        step: The last step to keep. With 0, the new run starts from the beginning.
        prompt: A message from the user, which the model reads next.
        run_id: The new run's id. By default one is generated.
        **options: As for `run`.
    """
    require_type("step", step, Integral, "a whole number, as in step=1")
    with open_store() as store:
        original = store.find(run)
        definition = original.config().tasklet
        if step and isinstance(definition, Workflow) and not definition.is_list:
            raise UsageError("its stages run side by side, so only step 0 comes before them all")
        last = last_finished_step(original.events())
        if not 0 <= step <= last:
            raise UsageError(
                f"run {original.id} has no finished step {step}: choose one from 0 to {last}"
            )
        parsed = Options.of(options)
        config = end_yes(revise_config(original.config(), parsed), parsed)
        config = take_current_hooks(config, original, parsed)
        # A fork runs in this process, and is no server's.
        config = config.model_copy(update={"queue": None, "site": None, "origin": None})
        with (
            store.reserve(run_id or new_run_id()) as stored,
            closing(Execution(stored, config, parsed)) as execution,
        ):
            history = events_through_step(original.events(), step)
            message = make_message(config, prompt or None, parsed, execution.run.mask, stored)
            stored.copy_files(original)
            stored.create(config, history)
            resumed = events.RunResumed(generator=execution.generator_name, forked_from=original.id)
            return Run.of(execution.execute([resumed, *message]))


def last_finished_step(history: Iterable[events.Event]) -> int:
    """Returns the last step of the top level in which no call, link or stage is left to do."""
    step = 0
    unfinished: set[str] = set()
    for event in history:
        if event.scope:
            continue
        if isinstance(event, events.ModelReplied) and event.calls:
            step = event.step
            unfinished = {call["key"] for call in event.calls}
        elif isinstance(event, events.ActionStarted | events.ApprovalRequested):
            step = event.step
            unfinished.add(event.key)
        elif isinstance(event, events.ActionFinished):
            step = event.step
            unfinished.discard(event.key)
            if event.then:
                unfinished.add(event.then["key"])
            ends_task = any(change.kind == "finish" for change in event.changes)
            if ends_task and CallKey(event.key).is_call:  # The step's later calls never run.
                unfinished.clear()
        elif isinstance(event, events.Notice) and event.key.isdigit():  # A stage was skipped.
            step = event.step
    return step - 1 if unfinished else step
