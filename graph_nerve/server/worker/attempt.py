"""One worker's attempt at a queued run."""

import os
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from graph_nerve.context.config import RunConfig
from graph_nerve.core import events
from graph_nerve.core.changes import Status
from graph_nerve.core.run import CANCELLED, RunSummary
from graph_nerve.machine.stop import StopSignal
from graph_nerve.runs.execution.execution import Execution
from graph_nerve.runs.execution.notifications import deliver_while_held
from graph_nerve.runs.execution.reopening import require_keys
from graph_nerve.runs.options import Options
from graph_nerve.runs.queue.bundle import remove_unchanged_copy
from graph_nerve.spec.references import MissingVariables
from graph_nerve.store.database import DamagedRun, StoreLost
from graph_nerve.store.runs import open_store
from graph_nerve.store.stored_run import StoredRun

_MAX_FALSE_STARTS = 10


def worker_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def attempt_run(run_id: str, stop: StopSignal, log: Callable[[str], None]) -> None:
    """Takes a queued run and executes it. Raises if the run needs another attempt."""
    with open_store() as store:
        stored = StoredRun(store.database, run_id)
        # Until the run exists, the submitter holds it and may still be uploading, so don't evict.
        with store.database.hold(run_id, evict=stored.exists()):
            try:
                _take(stored, stop, log)
            except DamagedRun as error:  # Mark it failed, or workers would retry it for ever.
                reason = f"worker {worker_name()}: {error}"
                run = RunSummary(
                    run_id=run_id, started=stored.created(), status="failed", reason=reason
                )
                stored.keep_summary(run)
                log(f"run {run_id}: failed: {error}")


def _take(stored: StoredRun, stop: StopSignal, log: Callable[[str], None]) -> None:
    if not stored.exists():
        return
    deliver_while_held(stored)  # The last worker may have been lost in a hook.
    if stored.final_summary():
        return
    config = stored.config()
    if config.queue:  # With no queue, `run` has reused the id.
        log(f"run {stored.id}: taken")
        with _clean_up_after(config, stored):
            run = carry_on_queued(stored, config, Options(stop=stop, hands_over=True))
        log(f"run {stored.id}: {run.status}" + (f": {run.reason}" if run.reason else ""))


@contextmanager
def _clean_up_after(config: RunConfig, stored: StoredRun) -> Iterator[None]:
    try:
        yield
    finally:  # After a takeover the store raises here, so the new worker's files aren't removed.
        if kept := remove_unchanged_copy(config, stored):
            text = f"the files that the run wrote are on {socket.gethostname()}, in {kept}"
            stored.add(events.Notice(run_id=stored.id, level="info", text=text))


def carry_on_queued(stored: StoredRun, config: RunConfig, options: Options) -> RunSummary:
    """Executes a run that the caller holds, with any answer that was queued with it."""
    answer = None
    false_starts = 0  # How often it was taken up since it last made progress.
    ended = False
    for event in stored.events():
        match event:
            case events.RunQueued():
                answer = event.answer or answer
                false_starts = 0
                ended = False
            case events.RunFinished(scope=[]):
                answer = None
                ended = True
            case events.RunResumed():
                false_starts += 1
            case events.ModelReplied() | events.ActionFinished():
                false_starts = 0
    if ended:  # The run finished, but its worker was lost before it could settle it.
        return stored.save_final_summary()
    if stored.is_cancelled():
        return _end(stored, "cancelled", CANCELLED)
    is_server = not config.queue
    role = "server" if is_server else "worker"
    if false_starts >= _MAX_FALSE_STARTS:
        return _end(stored, "failed", f"{false_starts} {role}s in a row were lost at the same step")
    try:
        if is_server and answer:  # It may have been restarted without a key.
            require_keys(config)
        execution = Execution(stored, config, options)
    except MissingVariables as missing:
        names = ", ".join(missing.names)
        cure = "set that in its environment"
        return _end(stored, "failed", f"{role} {worker_name()} lacks {names}: {cure}")
    except StoreLost:
        raise
    except Exception as error:
        return _end(stored, "failed", f"{role} {worker_name()} can't start the run: {error}")
    taken = events.RunResumed(
        generator=execution.generator_name, worker=worker_name(), is_server=is_server
    )
    with closing(execution):
        return execution.execute([taken], answer)


def _end(stored: StoredRun, status: Status, reason: str) -> RunSummary:
    run = stored.end(status, reason)
    deliver_while_held(stored)
    return run
