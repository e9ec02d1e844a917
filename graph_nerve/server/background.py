"""Executing the runs that a server has accepted, with no request waiting for them."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial

from graph_nerve.core.errors import GraphNerveError, Halt, UsageError
from graph_nerve.core.events import RunQueued, RunResumed
from graph_nerve.machine.stop import StopSignal
from graph_nerve.runs.batch.results_file import update_results_of
from graph_nerve.runs.execution.notifications import deliver_while_held, has_due
from graph_nerve.runs.options import Options
from graph_nerve.server.service import Service
from graph_nerve.server.worker.attempt import carry_on_queued
from graph_nerve.store.database import DamagedRun, RunIsHeld
from graph_nerve.store.early_answers import find_paused_with_answers, read_answers
from graph_nerve.store.listing import Selection
from graph_nerve.store.runs import open_store
from graph_nerve.store.stored_run import StoredRun

_SWEEP_SECONDS = 5


class Background:
    """A worker inside the server. A run's lock decides who executes it, so a spare try is safe."""

    def __init__(
        self, service: Service, own: Selection, pass_on_answer: Callable[[str], None]
    ) -> None:
        """`pass_on_answer` gets the id of a stopped run that may have been answered early."""
        self._service, self._own, self._pass_on_answer = service, own, pass_on_answer
        self._loop = asyncio.get_running_loop()
        self._tasks: dict[asyncio.Task[None], str] = {}
        self._retried: set[tuple[str, int, str]] = set()

    def take(self, run_id: str) -> None:
        """Has a queued run executed when there is room. Any thread may call it."""
        place = ExitStack()  # It is taken now, or a burst could pass before the loop counts it.
        place.enter_context(self._service.admission(run_id, may_refuse=False))
        self._loop.call_soon_threadsafe(self._begin, run_id, place)

    def _begin(self, run_id: str, place: ExitStack) -> None:
        task = asyncio.create_task(self._execute(run_id))
        self._tasks[task] = run_id
        task.add_done_callback(self._tasks.pop)
        task.add_done_callback(lambda task: place.close())

    async def sweep(self) -> None:
        """Keeps taking up the runs, hooks and answers that this server or a copy of it has left."""
        while not self._service.is_stopping:
            try:
                for run_id in await asyncio.to_thread(self._find_left, {*self._tasks.values()}):
                    self.take(run_id)
                await asyncio.to_thread(self._pass_on_answers)
            except GraphNerveError as error:
                self._service.log(f"can't look for unfinished runs: {error}")
            await asyncio.sleep(_SWEEP_SECONDS)

    def _pass_on_answers(self) -> None:
        with open_store(self._service.options.store) as store:
            paused = find_paused_with_answers(store.database)
        for run_id in paused:
            with suppress(DamagedRun, UsageError):  # The latter has just been removed.
                self._pass_on_answer(run_id)

    def _find_left(self, taken: set[str]) -> list[str]:
        left = []
        with open_store(self._service.options.store) as store:
            searches = [
                (self._own.find_unfinished, _is_ours_to_finish),
                (self._own.find_unnotified, self._needs_delivery),
            ]
            if self._service.site and self._service.site.shows_all:
                searches[0] = (Selection().find_unfinished, self._was_queued_here)
            for find, needs_work in searches:
                for run_id in find(store.database):
                    if run_id in taken or store.database.is_held(run_id):
                        continue
                    # A `UsageError` means that it has just been taken or removed.
                    with suppress(DamagedRun, UsageError):
                        if needs_work(StoredRun(store.database, run_id)):
                            left.append(run_id)
        return left

    def _was_queued_here(self, stored: StoredRun) -> bool:
        """`ui` also takes runs that began elsewhere, until a terminal takes them back."""
        queue = None
        for event in stored.events():
            if isinstance(event, RunQueued):
                queue = event.queue
            elif isinstance(event, RunResumed) and not event.is_server:
                queue = None
        return queue == self._own.server

    def _needs_delivery(self, stored: StoredRun) -> bool:
        """A hook that keeps failing gets one more try from each start of the server."""
        with stored.database.hold(stored.id):
            run = stored.final_summary()
            if not run:
                return False
            if stored.config().queue or not has_due(stored):  # Workers deliver their own.
                stored.mark_notified()
                return False
        ending = (stored.id, run.steps, run.status)
        is_first = ending not in self._retried
        self._retried.add(ending)
        return is_first

    async def _execute(self, run_id: str) -> None:
        try:
            await self._service.in_turn(partial(self._attempt, run_id))
        except RunIsHeld:
            pass  # Another process has it.
        except (Exception, Halt) as error:
            is_masked = isinstance(error, GraphNerveError | Halt)  # A bug's message is not.
            cause = error if is_masked else type(error).__name__
            self._service.log(f"run {run_id}: let go: {cause}")

    def _attempt(self, run_id: str, stop: StopSignal, loop: object) -> None:
        shared = self._service.options
        with open_store(shared.store) as store, store.database.hold(run_id):
            stored = StoredRun(store.database, run_id)
            if not stored.exists():
                return
            config = stored.config()
            is_left = config.is_left_to_server or self._was_queued_here(stored)
            options = Options(stop=stop, variables=shared.variables, hands_over=is_left)
            deliver_while_held(stored, options)
            if stored.final_summary():
                return
            if self._own.includes(stored):  # `ui` also takes up runs with other settings.
                options = replace(options, models=shared.models)
            run = carry_on_queued(stored, config, options)
            has_answers = bool(read_answers(stored))
        if not config.origin:  # It may be a batch's row that was answered on the page.
            update_results_of(run_id)
        self._service.log_ending(run)
        if has_answers:
            self._pass_on_answer(run_id)


def _is_ours_to_finish(stored: StoredRun) -> bool:
    config = stored.config()
    return config.is_left_to_server and not config.queue
