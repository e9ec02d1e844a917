"""One worker's attempt at a queued run."""

import os
import socket
from collections.abc import Callable

from graph_nerve.core import events
from graph_nerve.core.changes import Status
from graph_nerve.core.clock import Stop
from graph_nerve.core.errors import GraphNerveError
from graph_nerve.core.run import CANCELLED, Run
from graph_nerve.runner.copy import tidy
from graph_nerve.runner.job import Job
from graph_nerve.spec.variables import MissingVariables
from graph_nerve.store.database import StoreLost
from graph_nerve.store.runs import open_store
from graph_nerve.store.stored_run import StoredRun

_MOST_FALSE_STARTS = 10


def worker_name() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"


def attempt(run_id: str, stop: Stop, log: Callable[[str], None]) -> bool:
    """Whether the store has the run. Raises if another attempt must follow."""
    with open_store() as store, store.database.hold(run_id, evict=True):
        stored = StoredRun(store.database, run_id)
        if not stored.exists():
            return False
        if stored.recipe().queue and not stored.settled():
            log(f"run {run_id}: taken")
            run = _carry_on(stored, stop)
            log(f"run {run_id}: {run.status}" + (f": {run.reason}" if run.reason else ""))
            if kept := tidy(stored.recipe(), stored):
                text = f"the files that the run wrote are on {socket.gethostname()}, in {kept}"
                stored.add(events.Notice(run_id=run_id, level="info", text=text))
        return True


def _carry_on(stored: StoredRun, stop: Stop) -> Run:
    def end(status: Status, reason: str) -> Run:
        stored.add(events.RunFinished.of(status, reason, run_id=stored.id))
        return stored.settle()

    answer, false_starts, ended = None, 0, False
    for event in stored.events():
        match event:
            case events.RunQueued():
                answer, false_starts, ended = event.answer or answer, 0, False
            case events.RunFinished(scope=[]):
                answer, ended = None, True
            case events.RunResumed():
                false_starts += 1
            case events.ModelReplied() | events.ActionFinished():
                false_starts = 0
    if ended:  # Its worker was lost at the last moment.
        return stored.settle()
    if stored.is_cancelled():
        return end("cancelled", CANCELLED)
    if false_starts >= _MOST_FALSE_STARTS:
        return end("failed", f"{false_starts} workers in a row were lost at the same step")
    try:
        job = Job(stored, stored.recipe(), {"stop": stop})
    except MissingVariables as missing:
        names = ", ".join(missing.names)
        return end("failed", f"worker {worker_name()} lacks {names}: set that in its environment")
    except StoreLost:
        raise
    except (GraphNerveError, OSError) as error:
        return end("failed", f"worker {worker_name()} can't start the run: {error}")
    taken = events.RunResumed(generator=job.generator_name, worker=worker_name())
    return job.execute([taken], answer)
