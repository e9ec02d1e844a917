"""Running a batch's rows on a server, a few at a time, so that other callers get their turn."""

import asyncio
import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from graph_nerve.core.errors import GraphNerveError, Halt, UsageError
from graph_nerve.core.run import UNDER_WAY
from graph_nerve.machine.stop import StopSignal
from graph_nerve.machine.threads import POLL_SECONDS, start_thread
from graph_nerve.runs.batch.batch import Batch
from graph_nerve.runs.batch.job import Job
from graph_nerve.runs.batch.local import MAX_FAILURES_IN_A_ROW, LocalRunner
from graph_nerve.runs.batch.redo import end_round
from graph_nerve.runs.batch.results_file import update_results
from graph_nerve.runs.batch.row import Row
from graph_nerve.runs.options import Options
from graph_nerve.server.callers import Caller
from graph_nerve.server.messages import MissingKey
from graph_nerve.server.served import ServedTasklet, TaskRequest
from graph_nerve.server.service import Busy
from graph_nerve.server.submissions import Submissions
from graph_nerve.store.batches import StoredBatch
from graph_nerve.store.database import RunIsHeld
from graph_nerve.store.listing import Selection
from graph_nerve.store.runs import open_store
from graph_nerve.store.stored_run import StoredRun

ROWS_AT_ONCE, BATCHES_AT_ONCE = 4, 8
_SWEEP_SECONDS = 5


class Feeder:
    """Queues an uploaded batch's rows as the server's own runs, which gives them its bounds."""

    def __init__(self, submissions: Submissions) -> None:
        self._runs, self._service = submissions, submissions.service
        self._taken: set[str] = set()
        self._taking = threading.Lock()
        self._loop = asyncio.get_running_loop()
        self._sweeping = self._loop.create_task(self._sweep())

    def check_room(self) -> None:
        self._service.check_room()
        if len(self._taken) >= BATCHES_AT_ONCE:
            raise Busy(f"{BATCHES_AT_ONCE} batches are running: try again later")

    def find_served(self, batch: Batch) -> ServedTasklet:
        for served in self._service.tasklets.values():
            if served.tasklet.name == batch.tasklet.name:
                return served
        raise UsageError(f"{batch.tasklet.name} is not served here: start the server with it")

    def take(self, batch_id: str) -> None:
        """Has the batch's rows run. Any thread may call it."""
        with self._taking:
            if batch_id in self._taken:
                return
            self._taken.add(batch_id)
        start_thread(partial(self._work_on, batch_id), daemon=True)

    async def _sweep(self) -> None:
        """Keeps taking up the batches that this server, or a copy of it, has left."""
        while not self._service.is_stopping:
            with suppress(GraphNerveError):  # The sweep for runs says that the store is lost.
                await asyncio.to_thread(self._take_left)
            await asyncio.sleep(_SWEEP_SECONDS)

    def _take_left(self) -> None:
        names = [served.tasklet.name for served in self._service.tasklets.values()]
        own = Selection(self._runs.site.name, tasklets=names)
        with open_store(self._service.options.store) as store:
            for stored in own.find_batches(store.database, only_due=True):
                is_here = Path(Batch.open(stored).recipe.source).exists()
                if is_here and not store.database.is_held(stored.id):
                    self.check_room()
                    self.take(stored.id)

    def _work_on(self, batch_id: str) -> None:
        try:
            with open_store(self._service.options.store) as store, store.database.hold(batch_id):
                batch = Batch.open(StoredBatch(store.database, batch_id))
                upload = batch.stored.upload()
                if upload:
                    self._feed(batch, Caller(upload.owner))
                else:
                    with self._service.admission(batch_id, may_refuse=False):
                        turn = self._service.in_turn(partial(self._run_as_stored, batch))
                        asyncio.run_coroutine_threadsafe(turn, self._loop).result()
        except RunIsHeld:
            pass  # Another process has it.
        except (Exception, Halt) as error:
            is_masked = isinstance(error, GraphNerveError | Halt)  # A bug's message is not.
            self._service.log(f"{batch_id}: let go: {error if is_masked else type(error).__name__}")
        finally:
            self._taken.discard(batch_id)

    def _feed(self, batch: Batch, owner: Caller) -> None:
        served, stored = self.find_served(batch), batch.stored
        rows = (row for row in batch.rows_to_do() if not row.begun)
        under_way = [run for run in stored.open_runs() if run.summary().status in UNDER_WAY]
        row, failures = next(rows, None), 0
        while (row or under_way) and not stored.is_cancelled():
            if self._service.is_stopping:
                return
            for run in list(under_way):
                if ended := run.final_summary():
                    under_way.remove(run)
                    failures = failures + 1 if ended.status == "failed" else 0
                    if row and failures == MAX_FAILURES_IN_A_ROW:
                        reason = f"{failures} rows in a row failed, the last: {ended.reason}"
                        row, batch.recipe.used_up = None, reason
                        batch.save()
            if row and len(under_way) < ROWS_AT_ONCE:
                try:
                    under_way += self._queue_row(batch, row, served, owner)
                    row = next(rows, None)
                    continue
                except Busy:
                    pass
                except MissingKey as error:  # The rows are good, and wait to be asked for again.
                    row, batch.recipe.used_up = None, str(error)
                    batch.save()
            time.sleep(POLL_SECONDS)
        stored.set_due(False)

    def _queue_row(
        self, batch: Batch, row: Row, served: ServedTasklet, owner: Caller
    ) -> list[StoredRun]:
        """Returns the row's run, or none if the row can't run."""
        run = StoredRun(batch.stored.database, row.run.run_id)
        task = TaskRequest(batch.recipe.prompt, row.variables, owner)
        try:
            if row.has_secret:
                raise UsageError("it holds a secret, which can't be stored: set it on the server")
            attach = [(Path(name).name, Path(name).read_bytes()) for name in row.files]
            batch.stored.add_attempts([row.attempt(batch.recipe.round)])
            self._runs.queue_run(run, served, task, attach)
        except MissingKey:
            raise
        except (UsageError, OSError) as error:
            row.problem = getattr(error, "strerror", None) or str(error)
            batch.stored.save_rows([row.to_record()])
            return []
        return [run]

    def _run_as_stored(self, batch: Batch, stop: StopSignal, loop: object) -> None:
        """Goes on with a batch from the terminal, by its own flags and budget, as `resume` does."""
        job = Job.restore(batch.recipe, Options(variables=self._service.options.variables))
        batch.mask = batch.recipe.read_config().mask(job.options.variables)
        if batch.recipe.queue:
            from graph_nerve.runs.batch.queued import queue_rows

            queue_rows(batch, job, self._service.log)
            return
        runner = LocalRunner(batch, job)
        running = start_thread(partial(runner.run, lambda before, row: None))
        while not (running.done() or self._service.is_stopping):
            time.sleep(POLL_SECONDS)
        if not running.done():
            runner.interrupt()
        try:
            running.result()
        finally:
            end_round(batch)
            if batch.recipe.output and (note := update_results(batch)):
                self._service.log(note)
