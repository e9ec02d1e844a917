"""Turning callers' orders into stored runs: a bounded number at once, here or on workers."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, TypeVar

from graph_nerve.context.config import History, Origin, RunConfig, page_link
from graph_nerve.core import events
from graph_nerve.core.errors import GraphNerveError, UsageError
from graph_nerve.core.run import UNDER_WAY, RunSummary
from graph_nerve.core.settings import Settings
from graph_nerve.core.text import did_you_mean
from graph_nerve.machine.stop import StopSignal, Turnstile
from graph_nerve.machine.threads import POLL_SECONDS
from graph_nerve.models.connect import ModelPool
from graph_nerve.runs.asynchronous import call_in_thread
from graph_nerve.runs.execution.attach import Attachable
from graph_nerve.runs.options import Options, choose_generator, new_config
from graph_nerve.runs.queue.follow import follow
from graph_nerve.runs.start import cancel, carry_on, new_run_id, start
from graph_nerve.runs.untrusted import config_with_untrusted
from graph_nerve.server.served import ServedTasklet, TaskRequest
from graph_nerve.server.site import Site
from graph_nerve.spec.workflow import Runnable
from graph_nerve.store.runs import open_store

T = TypeVar("T")
Progress = Callable[[str], Awaitable[object]]
_STOPPING = "the server is stopping"


class Busy(GraphNerveError):
    """The request was refused, and nothing ran. The caller may try again."""


class UnknownTasklet(UsageError):
    """A caller has named a tasklet that is not served."""


class Service:
    """Runs what callers ask for, whichever API they came by."""

    def __init__(
        self,
        tasklets: Sequence[Runnable],
        options: Options,
        log: Callable[[str], None],
        *,
        concurrency: int,
        max_waiting: int,
        queue: str | None,
    ) -> None:
        """With a `queue`, workers do the runs. Raises `UsageError` if a tasklet can't be served."""
        self.tasklets: dict[str, ServedTasklet] = {}
        for tasklet in tasklets:
            choose_generator(tasklet, options.generator)  # It raises for a malformed one.
            of_workers = {*tasklet.secrets} - {*tasklet.inputs} if queue else ()
            served = ServedTasklet(tasklet, {**dict.fromkeys(of_workers, ""), **options.variables})
            if self.tasklets.setdefault(served.name, served) is not served:
                raise UsageError(f"two tasklets are named {served.name}: give one another 'name'")
        if queue:
            from graph_nerve.runs.queue.temporal import require_shared_store

            require_shared_store()
        models = ModelPool(Settings().update(**options.settings))
        self.options, self.queue, self.log = replace(options, models=models), queue, log
        self._slots, self._capacity = asyncio.Semaphore(concurrency), concurrency + max_waiting
        self._turnstile, self._answered = Turnstile(), set[str]()
        self._admitted, self.is_stopping, self._stop = 0, False, StopSignal()
        self._counting = threading.RLock()
        self.site: Site | None = None
        """Set once it listens on a port."""

    def find(self, name: str) -> ServedTasklet:
        if name not in self.tasklets:
            raise UnknownTasklet(
                f"there is no '{name[:64]}': {did_you_mean(name[:64], self.tasklets)}"
            )
        return self.tasklets[name]

    def check_room(self) -> None:
        if self.is_stopping:
            raise Busy(f"{_STOPPING}: try again later")
        if self._admitted >= self._capacity:
            raise Busy(f"{self._admitted} requests are running or waiting: try again later")

    @contextmanager
    def admission(self, *, may_refuse: bool = True) -> Iterator[None]:
        """Counts a request among those that run or wait."""
        with self._counting:
            if may_refuse:
                self.check_room()
            self._admitted += 1
        try:
            yield
        finally:
            with self._counting:
                self._admitted -= 1

    async def in_turn(self, work: Callable[..., T], **given: Any) -> T:
        """Calls `work` in a thread, once fewer than `concurrency` runs are going on."""
        with self.admission(may_refuse=False):
            async with self._slots:
                if self.is_stopping:
                    self.check_room()
                return await call_in_thread(work, stop=self._stop, **given)

    async def run(
        self,
        served: ServedTasklet,
        task: TaskRequest,
        progress: Progress | None,
        attach: Sequence[Attachable] = (),
        *,
        history: History | None = None,
        run_id: str | None = None,
    ) -> RunSummary:
        """With a `history`, even an empty one, the task is the next message of a chat."""
        run_id = run_id or new_run_id()

        def work(options: Options) -> RunSummary:
            chat = {"is_chat": history is not None, "history": history or []}
            config = self.configure(served, task, attach).model_copy(update=chat)
            if not self.queue:
                return start(config, run_id, replace(options, attach=attach))
            from graph_nerve.runs.queue.submit import submit

            [_] = submit({run_id: config}, attach, self.queue, lambda note: None)
            with open_store() as store:
                return follow(store.find(run_id), options.listener, options.stop)

        return await self._admit(work, task, progress)

    async def answer(
        self,
        run: RunSummary,
        task: TaskRequest,
        answer: bool | str,
        progress: Progress | None,
        on_taken: Callable[[], None] = lambda: None,
    ) -> RunSummary:
        """Resumes a paused run with the answer to its question, or else to its first approval.

        `on_taken` is called in the run's thread, just before the run goes on.
        """
        if not task.caller.may_be_asked(run):
            raise UsageError("only an approver may approve or deny")

        def work(options: Options) -> RunSummary:
            options = replace(options, generator=None, judge=None)  # The run has its own, stored.
            options = replace(options, approver=task.caller.name if self.site else None)
            with open_store(options.store) as store:
                now = store.find(run).summary()
            # It may have been answered elsewhere while this answer waited for a slot.
            if (now.status, now.question, now.usage) != ("paused", run.question, run.usage):
                raise UsageError(f"run {run.run_id} has its answer already")
            on_taken()
            if isinstance(answer, str):
                return carry_on(run, options, prompt=answer)
            return carry_on(run, options, answer, run.approvals[0].key if run.approvals else None)

        # A second answer could wait for a slot, and then reach the run as a new message.
        if run.run_id in self._answered:
            raise UsageError(f"run {run.run_id} has its answer already")
        self._answered.add(run.run_id)
        try:
            return await self._admit(work, task, progress)
        finally:
            self._answered.remove(run.run_id)

    async def drain(self, grace: float) -> None:
        """Refuses new requests, and stops the runs: between two nodes, or at once after `grace`."""
        self.is_stopping = True
        self._stop.request(_STOPPING, gently=not self.queue)
        for seconds in (grace, 5):
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self._admitted:
                        await asyncio.sleep(POLL_SECONDS)
            self.stop_at_once()

    def stop_at_once(self) -> None:
        self._stop.request(_STOPPING)

    def configure(
        self, served: ServedTasklet, task: TaskRequest, attach: Sequence[Attachable] = ()
    ) -> RunConfig:
        configure = new_config
        if self.queue:
            from graph_nerve.runs.queue.submit import config_for_workers

            configure = config_for_workers
        config = config_with_untrusted(
            configure,
            served.tasklet,
            task.prompt,
            replace(self.options, attach=attach),
            task.inputs,
        )
        if not self.site:
            return config
        by = task.caller.name  # Those who share a name must not read each other's chats.
        origin = Origin(server=self.site.name, by=by, owner=None if task.caller.is_shared else by)
        return config.model_copy(update={"site": self.site.url, "origin": origin})

    def point_to_page(self, run: RunSummary) -> RunSummary:
        """Gives a run that waits for approval its link as the reason, in place of the command."""
        if run.status != "paused" or run.question or not run.approvals or not self.site:
            return run
        reason = (
            f"waiting for approval of a call to {run.approvals[0].name}, which a reply here "
            f"can't give. Answer it, and read the result, at {page_link(self.site.url, run.run_id)}"
        )
        return run.model_copy(update={"reason": reason})

    async def _admit(
        self, work: Callable[[Options], RunSummary], task: TaskRequest, progress: Progress | None
    ) -> RunSummary:
        def report(event: events.Event) -> Awaitable[object] | None:
            text = describe_progress(event)
            return progress(text) if progress and text else None

        def attempt(stop: StopSignal, **given: Any) -> RunSummary:
            try:
                with self._turnstile.admit(stop) as own:
                    run = work(replace(self.options.with_variables(task.inputs), stop=own, **given))
            except GraphNerveError:
                raise
            except Exception as error:  # A bug. Its message is not masked, so it is not passed on.
                self.log(said := f"a run failed with {type(error).__name__}")
                raise GraphNerveError(f"{said}: see `graph-nerve runs` on the server") from error
            if run.status in UNDER_WAY and not self.is_stopping:  # Its caller has left.
                run = cancel(run)
            gate = f"; {run.gate}" * run.failed_gate
            self.log(f"run {run.run_id}: {run.tasklet}: {run.status}{gate}")
            return self.point_to_page(run)

        self.check_room()
        return await self.in_turn(attempt, on_event=report)


def describe_progress(event: events.Event) -> str | None:
    """Names what has begun, but none of its arguments, which are the operator's to see."""
    if isinstance(event, events.ModelAsked):
        return " / ".join([*event.scope, f"step {event.step}"])
    if isinstance(event, events.ActionStarted):
        return " / ".join([*event.scope, event.name])
    return None


def gate_field(run: RunSummary) -> dict[str, Any]:
    return {"gate": run.gate.model_dump()} if run.gate else {}


def describe_failure(run: RunSummary) -> str:
    ending = f"run {run.run_id} is {run.status}" + (f": {run.reason}" if run.reason else "")
    if run.status != "paused":
        return ending
    answer = "-P ANSWER" if run.question else "--approve (or --deny)"
    return (
        f"{ending}\nOn the server, this goes on with it: graph-nerve resume {run.run_id} {answer}"
    )
