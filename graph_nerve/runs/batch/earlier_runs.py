"""What a new command changes in the runs that a batch has already: their limits and their gate."""

from dataclasses import replace
from typing import Any, TypeVar

from graph_nerve.core.run import FINAL
from graph_nerve.runs.batch.batch import Batch
from graph_nerve.runs.batch.job import Job
from graph_nerve.runs.execution.ending import change_gate
from graph_nerve.runs.execution.notifications import deliver_notifications
from graph_nerve.spec.definition import Definition
from graph_nerve.store.stored_run import StoredRun

D = TypeVar("D", bound=Definition)


def settle_finished_rows(batch: Batch, job: Job) -> None:
    """Judges the finished rows by a new gate, and runs the hooks that a crash has left undone."""
    gate = job.options.settings.get("fail_if") or batch.new_gate
    has_notifications = batch.recipe.read_config().has_notifications
    if not (gate or has_notifications):
        return
    for row in batch.rows_in_limit():
        if row.status not in FINAL:
            continue
        stored = StoredRun(batch.stored.database, row.run.run_id)
        options = job.options_of(row)
        if gate and row.status == "complete":
            change_gate(stored, replace(options, settings={"fail_if": gate}))
        if has_notifications:
            deliver_notifications(stored, options)


def take_new_limits(stored: StoredRun, job: Job) -> None:
    """Gives a stopped run the `limits` and the `fail_if` that its tasklet has now."""
    config = stored.config()
    tasklet = _with_limits(config.tasklet, job.tasklet)
    # An earlier release stored the flags with each row, and they now bind the batch.
    settings = replace(config.settings, max_cost=None, max_tokens=None, max_time=None)
    revised = config.model_copy(update={"tasklet": tasklet, "settings": settings})
    if revised != config and not stored.database.is_held(stored.id):
        with stored.database.hold(stored.id):
            stored.save_config(revised)


def _with_limits(old: D, new: Any) -> D:
    children = getattr(old, "children", {})
    changed = {name: _with_limits(child, new.children[name]) for name, child in children.items()}
    update = {"limits": new.limits, "fail_if": new.fail_if, "children": changed}
    return old.model_copy(update=update)
