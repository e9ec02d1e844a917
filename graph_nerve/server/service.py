"""Turning callers' requests into stored runs: a bounded number at once, here or on workers."""

import asyncio
import threading
from collections import Counter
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
from graph_nerve.models.generators import choose_generator
from graph_nerve.runs.asynchronous import call_in_thread
from graph_nerve.runs.execution.attach import Attachable
from graph_nerve.runs.execution.reopening import Reply, Stale
from graph_nerve.runs.options import Options, new_config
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
            workers_secrets = {*tasklet.secrets} - {*tasklet.inputs} if queue else ()
            served = ServedTasklet(
                tasklet, {**dict.fromkeys(workers_secrets, ""), **options.variables}
            )
            if self.tasklets.setdefault(served.name, served) is not served:
                raise UsageError(f"two tasklets are named {served.name}: give one another 'name'")
        if queue:
            from graph_nerve.runs.queue.temporal import require_shared_store

            require_shared_store()
        models = ModelPool(Settings().update(**options.settings))
        self.options = replace(options, models=models)
        self.queue, self.log = queue, log
        self.is_stopping = False
        self._stop = StopSignal()
        self._slots = asyncio.Semaphore(concurrency)
        self._turnstile = Turnstile()
        self._being_answered: set[str] = set()
        self._capacity = concurrency + max_waiting
        self._admitted: Counter[str] = Counter()
        """The runs that are going on or waiting, each with how many admissions hold its place."""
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
        if len(self._admitted) >= self._capacity:
            raise Busy(f"{len(self._admitted)} requests are running or waiting: try again later")

    @contextmanager
    def admission(self, run_id: str, *, may_refuse: bool = True) -> Iterator[None]:
        """Counts a run among those that go on or wait.

        A run has one place however often it is admitted, so it can be handed over with no gap.
        """
        with self._counting:
            if may_refuse and run_id not in self._admitted:
                self.check_room()
            self._admitted[run_id] += 1
        try:
            yield
        finally:
            with self._counting:
                self._admitted -= Counter([run_id])  # This drops a count of zero.

    async def in_turn(self, work: Callable[..., T], **keywords: Any) -> T:
        """Calls an admitted run's `work` in a thread, once fewer than `concurrency` go on."""
        async with self._slots:
            if self.is_stopping:
                self.check_room()
            return await call_in_thread(work, stop=self._stop, **keywords)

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

        return await self._admit(run_id, work, task, progress)

    async def answer(
        self,
        run: RunSummary,
        task: TaskRequest,
        answer: bool | str,
        progress: Progress | None,
        on_accepted: Callable[[], None] | None = None,
    ) -> RunSummary:
        """Answers a paused run's question, or else its first approval, and waits for the run.

        `on_accepted` is called in the run's thread, just before the answer is stored.
        """
        if not task.caller.may_be_asked(run):
            raise UsageError("only an approver may approve or deny")
        reply = Reply(pause=run, on_accepted=on_accepted)
        if isinstance(answer, str):
            reply = replace(reply, text=answer)
        else:
            reply = replace(reply, approve=answer)
            if run.approvals:
                reply = replace(reply, call=run.approvals[0].key)
        approver = task.caller.name if self.site else None

        def work(options: Options) -> RunSummary:
            # The run goes on with the models that were stored with it.
            options = replace(options, generator=None, judge=None, approver=approver)
            return carry_on(run, reply, options)

        if run.run_id in self._being_answered:  # Refuse it now, and not after it has had a slot.
            raise Stale(f"run {run.run_id} has its answer already")
        self._being_answered.add(run.run_id)
        try:
            return await self._admit(run.run_id, work, task, progress)
        finally:
            self._being_answered.remove(run.run_id)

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

    def log_ending(self, run: RunSummary) -> None:
        line = f"run {run.run_id}: {run.tasklet}: {run.status}"
        if run.failed_gate:
            line += f"; {run.gate}"
        self.log(line)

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
        self,
        run_id: str,
        work: Callable[[Options], RunSummary],
        task: TaskRequest,
        progress: Progress | None,
    ) -> RunSummary:
        def report(event: events.Event) -> Awaitable[object] | None:
            text = describe_progress(event)
            return progress(text) if progress and text else None

        def attempt(stop: StopSignal, **keywords: Any) -> RunSummary:
            try:
                with self._turnstile.admit(stop) as run_stop:
                    run = work(
                        replace(self.options.with_variables(task.inputs), stop=run_stop, **keywords)
                    )
            except GraphNerveError:
                raise
            except Exception as error:  # A bug. Its message is not masked, so it is not passed on.
                summary = f"a run failed with {type(error).__name__}"
                self.log(summary)
                raise GraphNerveError(f"{summary}: see `graph-nerve runs` on the server") from error
            if run.status in UNDER_WAY and not self.is_stopping:  # Its caller has left.
                run = cancel(run)
            self.log_ending(run)
            return self.point_to_page(run)

        with self.admission(run_id):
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
    answer = "-P ANSWER" if run.question else "--approve"
    return (
        f"{ending}\nOn the server, this goes on with it: graph-nerve resume {run.run_id} {answer}"
    )
