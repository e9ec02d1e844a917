"""Running a batch's rows on this machine."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from functools import partial

from graph_nerve.context.shared import SharedBudget
from graph_nerve.core.errors import SetupError, UsageError
from graph_nerve.core.run import RunSummary
from graph_nerve.core.settings import Settings
from graph_nerve.machine.stop import StopSignal, Turnstile
from graph_nerve.machine.threads import POLL_SECONDS, start_thread
from graph_nerve.models.connect import ModelPool, name_of
from graph_nerve.models.generators import choose_generator, provider_name
from graph_nerve.models.local.tuning import MAX_SLOTS
from graph_nerve.runs.batch.batch import Batch
from graph_nerve.runs.batch.earlier_runs import take_new_limits
from graph_nerve.runs.batch.identity import has_actions
from graph_nerve.runs.batch.job import Job
from graph_nerve.runs.batch.row import Row
from graph_nerve.runs.execution.reopening import Reply
from graph_nerve.runs.start import carry_on, start
from graph_nerve.store.runs import Store, share_store
from graph_nerve.store.stored_run import StoredRun

MAX_FAILURES_IN_A_ROW = 10
_SAVE_SECONDS = 5
_STOPPED = "the batch was stopped"


def choose_concurrency(job: Job, rows: int) -> int:
    """Returns how many of these rows to run at once, if the user has not said.

    The embedded model writes several replies faster than one after another. Rows take turns all
    the same if they could get in each other's way, or if sharing the CPU could use up their time.
    """
    tasklet, options = job.tasklet, job.options
    if tasklet.kind != "tasklet" or has_actions(tasklet) or rows < 2 * MAX_SLOTS:
        return 1
    if tasklet.limits.time or options.settings.get("request_timeout") or tasklet.memory_store:
        return 1
    generator = choose_generator(tasklet, options.generator)
    return MAX_SLOTS if provider_name(name_of(generator)) == "local" else 1


class LocalRunner:
    """Runs the unfinished rows of a batch that the caller holds."""

    def __init__(self, batch: Batch, job: Job) -> None:
        self._batch, self._job = batch, job
        self._stop, self._turnstile = StopSignal(), Turnstile()
        self._is_abandoned = False
        recipe = batch.recipe
        self._budget = SharedBudget(
            recipe.budget, batch.stored.usage().with_seconds(recipe.seconds)
        )

    def interrupt(self) -> None:
        """Stops the rows that are running. After a second call, `run` doesn't wait for them."""
        self._is_abandoned = self._stop.is_requested
        self._stop.request(_STOPPED)

    def run(self, report: Callable[[RunSummary, Row], None]) -> None:
        """Does the unfinished rows. As each stops, `report` gets its earlier run, and the row."""
        batch = self._batch
        models = ModelPool(
            Settings().update(**self._job.options.settings), batch.recipe.concurrency
        )
        waiting, failures = self._find_unfinished(), 0
        running: dict[Future[Row], Row] = {}
        error: BaseException | None = None
        with share_store() as store:
            while not self._is_abandoned:
                is_cancelled = self._pass_on_cancel(running)
                is_used_up = self._keep_to_budget()
                may_start = not (error or self._stop.is_requested or is_cancelled or is_used_up)
                has_room = len(running) < batch.recipe.concurrency
                if may_start and has_room and (row := next(waiting, None)):
                    self._prepare(row)
                    work = partial(self._do, replace(row), models, store)
                    running[start_thread(work, daemon=True)] = row
                    continue
                if not running:
                    break
                for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                    before = running.pop(future).run
                    try:
                        row = future.result()
                        if row.problem:
                            batch.stored.save_rows([row.to_record()])
                        else:
                            failures = failures + 1 if row.status == "failed" else 0
                        report(before, row)
                        if failures == MAX_FAILURES_IN_A_ROW:
                            said = f"{failures} rows in a row failed, the last: {row.run.reason}"
                            raise SetupError(said)
                    except BaseException as raised:
                        error = error or raised
                        if not self._stop.is_requested:
                            self._stop.request(_STOPPED, gently=isinstance(raised, Exception))
        batch.recipe.seconds = self._budget.spent.seconds
        batch.recipe.used_up = self._budget.why_used_up()
        batch.save()
        if error:
            raise error

    def _keep_to_budget(self) -> bool:
        """Returns whether it is used up. Rows check it before a request; time stops them here."""
        budget, recipe = self._budget, self._batch.recipe
        spent, reason = budget.spent, budget.why_used_up()
        if spent.seconds > recipe.seconds + _SAVE_SECONDS:  # So that a kill loses little of it.
            recipe.seconds = spent.seconds
            self._batch.save()
        if reason and budget.limits.seconds_left(spent) <= 0 and not self._stop.is_requested:
            self._stop.request(reason, "limit")
        return reason is not None

    def _pass_on_cancel(self, running: dict[Future[Row], Row]) -> bool:
        stored = self._batch.stored
        if not stored.is_cancelled():
            return False
        for row in running.values():
            StoredRun(stored.database, row.run.run_id).request_cancel()
        return True

    def _find_unfinished(self) -> Iterator[Row]:
        """Yields the rows to do. Those that failed go last, so that they can't hold up others."""
        failed = []
        for row in self._batch.rows_to_do():
            if row.status == "failed":
                failed.append(row.number)
            else:
                yield row
        for number in failed:
            yield self._batch.row(number)

    def _prepare(self, row: Row) -> None:
        stored = self._batch.stored
        if row.begun:
            take_new_limits(StoredRun(stored.database, row.begun.run_id), self._job)
        else:
            stored.add_attempts([row.attempt(self._batch.recipe.round)])

    def _do(self, row: Row, models: ModelPool, store: Store | None) -> Row:
        job, has_begun = self._job, threading.Event()
        with self._turnstile.admit(self._stop) as stop:
            options = replace(job.options_of(row), stop=stop, models=models, store=store)
            options = replace(
                options, shared_budget=self._budget, on_event=lambda event: has_begun.set()
            )
            if row.begun:
                row.begun = carry_on(row.begun, Reply(), replace(options, attach=()))
                return row
            try:
                options = replace(options, attach=[*options.attach, *job.files.read(row)])
                row.begun = start(job.config_of(row), row.run_id, options)
            except UsageError as error:
                if has_begun.is_set() or not row.files:  # Then no attachment is to blame.
                    raise
                row.problem = str(error)
        return row
