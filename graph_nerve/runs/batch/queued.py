"""Sending a batch's rows to workers."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from graph_nerve.context.config import RunConfig
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import UNDER_WAY
from graph_nerve.core.secrets import Mask
from graph_nerve.machine.stop import StopSignal
from graph_nerve.runs.batch.batch import Batch
from graph_nerve.runs.batch.earlier_runs import take_new_limits
from graph_nerve.runs.batch.job import Job
from graph_nerve.runs.batch.row import Row
from graph_nerve.runs.execution.attach import Files, read_attachments
from graph_nerve.runs.execution.reopening import Reply
from graph_nerve.runs.queue.submit import carry_on_with_workers, submit
from graph_nerve.store.stored_run import StoredRun


def queue_rows(batch: Batch, job: Job, notify: Callable[[str], object]) -> None:
    """Queues the unfinished rows of a batch that the caller holds, and doesn't wait for them."""
    assert batch.recipe.queue
    has_new = False
    for row in batch.rows_to_do():
        if batch.stored.is_cancelled():
            return
        if not row.begun:
            has_new = True
        elif row.status not in UNDER_WAY:
            _queue_again(StoredRun(batch.stored.database, row.run.run_id), job, row, notify)
    if has_new:
        new = _NewRuns(batch, job)
        for _ in submit(new, job.options.attach, batch.recipe.queue, notify, new.prepare):
            if batch.stored.is_cancelled():
                return


def _queue_again(stored: StoredRun, job: Job, row: Row, notify: Callable[[str], object]) -> None:
    if not stored.config().queue:
        notify(f"{row.place} began outside the queue: `graph-nerve resume {stored.id}` goes on")
        return
    settings = job.options.settings
    if row.status == "paused" and not (settings.get("yes") or settings.get("deny_all")):
        return
    take_new_limits(stored, job)
    stop = StopSignal()
    stop.request("nobody waits for it")
    options = replace(job.options_of(row), attach=(), stop=stop, generator=None, judge=None)
    carry_on_with_workers(stored, Reply(), options)


class _NewRuns(Mapping[str, RunConfig]):
    """The configurations of the rows that have not begun, by run id. Each is made when read."""

    def __init__(self, batch: Batch, job: Job) -> None:
        self._batch, self._job = batch, job

    def __getitem__(self, run_id: str) -> RunConfig:
        return self._job.config_of(self._find(run_id))

    def __iter__(self) -> Iterator[str]:
        return (row.run.run_id for row in self._batch.rows_to_do() if not row.begun)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _find(self, run_id: str) -> Row:
        return self._batch.row(self._batch.stored.number_of(run_id))

    def prepare(self, run_id: str, mask: Mask) -> Files | None:
        """Notes the run as its row's, and returns the row's files. Returns None for a bad row."""
        row, batch = self._find(run_id), self._batch
        try:
            files = read_attachments(self._job.files.read(row), mask)
        except UsageError as error:
            row.problem = mask(str(error))
            batch.stored.save_rows([row.to_record()])
            return None
        batch.stored.add_attempts([row.attempt(batch.recipe.round)])
        return files
