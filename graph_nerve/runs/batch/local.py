"""A batch on this machine.

A run's id is a digest of its row and its configuration, so the store itself says what is done.
"""

import hashlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from functools import partial

from graph_nerve.context.config import RunConfig
from graph_nerve.core.errors import SetupError, UsageError
from graph_nerve.core.run import FINAL, RunSummary
from graph_nerve.core.settings import SMOLLM3, UNCHOSEN, Settings
from graph_nerve.core.text import as_text
from graph_nerve.documents.tables.rows import Unnamed
from graph_nerve.machine.stop import StopSignal, Turnstile
from graph_nerve.machine.threads import POLL_SECONDS, start_thread
from graph_nerve.models.connect import ModelPool
from graph_nerve.models.keys import mask_for
from graph_nerve.runs.batch.plan import Plan
from graph_nerve.runs.batch.source import Row
from graph_nerve.runs.execution.attach import read_attachments
from graph_nerve.runs.execution.ending import change_gate
from graph_nerve.runs.execution.notifications import deliver_notifications
from graph_nerve.runs.execution.reopening import Reply
from graph_nerve.runs.start import carry_on, start
from graph_nerve.store.runs import Store, check_id, open_store, share_store
from graph_nerve.store.stored_run import StoredRun

MAX_FAILURES_IN_A_ROW = 10
_STOPPED = "the batch was stopped"


class RowIds:
    """Makes the ids of rows. What it hashes is a stored format: a change would redo every row."""

    def __init__(self, plan: Plan, name: str) -> None:
        self._plan, self._name = plan, name
        self._attached = [
            attachment.file for attachment in read_attachments(plan.options.attach, mask_for())
        ]
        tasklet = as_text(plan.tasklet.model_dump(exclude_defaults=True))
        self._start = hashlib.sha256(b"('" + _escape(f'[{{"tasklet": {tasklet}, '))

    def make(self, row: Row, config: RunConfig) -> str:
        # Settings don't count, so that a higher limit or --yes takes up the same runs.
        task = config.model_dump(include={"generator", "judge", "prompt"}, exclude_defaults=True)
        if config.generator == UNCHOSEN:  # Batches begun when this was its name go on.
            task["generator"] = SMOLLM3
        # Nor do the order of the columns, an empty one, or the letter of one with no header.
        cells = {"" if isinstance(name, Unnamed) else name: it for name, it in row.cells.items()}
        filled = sorted(pair for pair in cells.items() if pair[1] is not None)
        attached = [*self._attached, *row.files.values()]
        facts = [task, config.working_folder, attached, filled, sorted(config.variables.items())]
        digest = self._start.copy()
        digest.update(_escape(as_text(facts).removeprefix("[{")))
        digest.update(b"', %d)" % self._plan.count_repeat(digest.digest()))
        check_id(run_id := f"{self._name}-{digest.hexdigest()[:12]}")
        return run_id


def _escape(text: str) -> bytes:
    """Returns the text as `ascii` writes it between single quotes."""
    return ascii(f'"{text}')[2:-1].encode()


class Batch:
    """Runs the rows of a plan."""

    def __init__(self, plan: Plan, name: str) -> None:
        """Reads the rows, and finds their earlier runs. Raises `UsageError` before any has run."""
        self._plan, self._stop, self._turnstile = plan, StopSignal(), Turnstile()
        self._is_abandoned = False
        ids = RowIds(plan, name)
        with open_store() as store:
            for row, config in plan.check_rows():
                stored = StoredRun(store.database, ids.make(row, config))
                row.run = stored.summary() if stored.exists() else _not_begun(stored.id)
                if row.run.status == "complete" and plan.options.settings.get("fail_if"):
                    row.run = change_gate(stored, plan.options_of(row))
                if config.has_notifications and row.run.status in FINAL:
                    deliver_notifications(stored, plan.options_of(row))
                plan.save(row)

    def interrupt(self) -> None:
        """Stops the rows that are running. After a second call, `run` doesn't wait for them."""
        self._is_abandoned = self._stop.is_requested
        self._stop.request(_STOPPED)

    def run(self, concurrency: int, report: Callable[[RunSummary, Row], None]) -> None:
        """Does the unfinished rows. As each stops, `report` gets its earlier run, and the row."""
        models = ModelPool(Settings().update(**self._plan.options.settings))
        waiting, failures = self._find_unfinished(), 0
        running: dict[Future[Row], Row] = {}
        error: BaseException | None = None
        with share_store() as store:
            while not self._is_abandoned:
                may_start = not (error or self._stop.is_requested)
                if may_start and len(running) < concurrency and (row := next(waiting, None)):
                    work = partial(self._do, replace(row), models, store)
                    running[start_thread(work, daemon=True)] = row
                    continue
                if not running:
                    break
                for future in wait(running, POLL_SECONDS, FIRST_COMPLETED).done:
                    before = running.pop(future).run
                    try:
                        self._plan.save(row := future.result())
                        report(before, row)
                        if not row.problem:
                            failures = failures + 1 if row.run.status == "failed" else 0
                        if failures == MAX_FAILURES_IN_A_ROW:
                            said = f"{failures} rows in a row failed, the last: {row.run.reason}"
                            raise SetupError(said)
                    except BaseException as raised:
                        error = error or raised
                        if not self._stop.is_requested:
                            self._stop.request(_STOPPED, gently=isinstance(raised, Exception))
        for row in running.values():
            row.run = row.run.model_copy(update={"status": "interrupted", "reason": _STOPPED})
            self._plan.save(row)
        if error:
            raise error

    def _find_unfinished(self) -> Iterator[Row]:
        """Yields the rows to do. Those that failed go last, so that they can't hold up others."""
        failed = []
        for row in filter(is_unfinished, self._plan):
            if row.run.status == "failed":
                failed.append(row.run.run_id)
            else:
                yield row
        yield from map(self._plan.find, failed)

    def _do(self, row: Row, models: ModelPool, store: Store | None) -> Row:
        plan, has_begun = self._plan, threading.Event()
        with self._turnstile.admit(self._stop) as stop:
            options = replace(plan.options_of(row), stop=stop, models=models, store=store)
            options = replace(options, on_event=lambda event: has_begun.set())
            if row.run.status != "queued":
                row.run = carry_on(row.run, Reply(), replace(options, attach=()))
                return row
            try:
                options = replace(options, attach=[*options.attach, *plan.files.read(row)])
                row.run = start(plan.config_of(row), row.run.run_id, options)
            except UsageError as error:
                if has_begun.is_set() or not row.files:  # Then no attachment is to blame.
                    raise
                row.fail(str(error))
        return row


def is_unfinished(row: Row) -> bool:
    return not row.problem and row.run.status not in FINAL


def _not_begun(run_id: str) -> RunSummary:
    return RunSummary(run_id=run_id, status="queued", reason="it has not begun")
