"""The event that ends a run, with what the run's gate makes of the result."""

from typing import Any

from graph_nerve.context.branches import branch_of
from graph_nerve.context.config import RunConfig
from graph_nerve.core.changes import Status
from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import Gate, RunFinished
from graph_nerve.core.run import RunSummary
from graph_nerve.core.secrets import Mask
from graph_nerve.core.settings import Settings
from graph_nerve.graph.gates import check_gate
from graph_nerve.runs.execution.notifications import deliver_notifications
from graph_nerve.runs.options import Options
from graph_nerve.store.stored_run import StoredRun


def make_ending(
    config: RunConfig,
    status: Status,
    result: Any,
    cause: BaseException | None = None,
    stage_gate: Gate | None = None,
) -> RunFinished:
    ending = RunFinished.of(status, result)
    if status in ("failed", "limit"):
        ending.failed_in = branch_of(cause)
    ending.gate = check_gate(config.fail_if, status, result) or stage_gate
    return ending


def refuse_secret_in_gate(settings: Settings, mask: Mask) -> None:
    if mask(settings.fail_if) != settings.fail_if:
        raise UsageError("--fail-if is stored with the run: take the secret out of it")


def change_gate(stored: StoredRun, options: Options) -> RunSummary:
    """Ends a complete run once more, with the caller's `fail_if`. Nothing runs again."""
    from graph_nerve.spec.gate import refuse_unknown_keys

    with stored.database.hold(stored.id):
        before, config = stored.summary(), stored.config()
        if before.status != "complete":
            raise UsageError(f"run {stored.id} has just gone on: try again")
        settings = config.settings.update(fail_if=options.settings["fail_if"])
        if settings.fail_if == config.fail_if:
            return before
        refuse_unknown_keys(options.settings["fail_if"], config.tasklet)
        refuse_secret_in_gate(settings, config.mask(options.variables))
        config = config.model_copy(update={"settings": settings})
        ending = make_ending(config, before.status, before.result)
        ending.run_id = stored.id
        stored.reopen(config, [ending])
        run = stored.save_final_summary()
    if options.listener:
        options.listener(ending)
    deliver_notifications(stored, options)
    return run
