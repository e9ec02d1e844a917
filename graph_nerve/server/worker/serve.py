"""The Temporal workflow and its one activity, served until a signal comes."""

import asyncio
import logging
import signal
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from typing import Any

from graph_nerve.core.errors import GraphNerveError, Halt, needs_extra
from graph_nerve.core.run import CANCELLED
from graph_nerve.core.text import first_line, shorten
from graph_nerve.machine.stop import StopSignal
from graph_nerve.runs.queue.temporal import (
    WORKFLOW,
    connect,
    explain_errors,
    require_shared_store,
    task_queue,
)
from graph_nerve.server.worker.attempt import attempt_run, worker_name
from graph_nerve.store.database import RunIsHeld
from graph_nerve.store.runs import open_store

with needs_extra("cluster", "a worker"):
    from temporalio import activity, workflow
    from temporalio.api.workflowservice.v1 import UpdateActivityOptionsRequest
    from temporalio.common import RetryPolicy
    from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
    from temporalio.service import RPCError
    from temporalio.worker import PollerBehaviorSimpleMaximum, Worker

_ACTIVITY = "carry-on"
_HEARTBEAT = timedelta(seconds=1)
_SILENCE = timedelta(seconds=8)
_FOREVER = timedelta(days=3650)  # A run has limits of its own.
_LAST_SECONDS = 5
_FIRST = 1  # The highest of Temporal's priorities.


@workflow.defn(name=WORKFLOW, sandboxed=False)
class RunWorkflow:
    """The Temporal workflow that sends a worker to a run."""

    @workflow.run
    async def run(self, run_id: str) -> None:
        await workflow.execute_activity(
            _ACTIVITY,
            run_id,
            start_to_close_timeout=_FOREVER,
            heartbeat_timeout=_SILENCE,
            retry_policy=RetryPolicy(maximum_interval=timedelta(seconds=4)),
        )


class _Outages(logging.Handler):
    """A log handler that reports when Temporal can't be reached."""

    def __init__(self, log: Callable[[str], None]) -> None:
        super().__init__()
        self._log = log

    def emit(self, record: logging.LogRecord) -> None:
        self._log(f"Temporal: {shorten(record.getMessage(), 120)}")


class WorkerProcess:
    """A worker, from its start to its stop."""

    def __init__(self, queue: str, concurrency: int, log: Callable[[str], None]) -> None:
        self._queue, self._concurrency, self._log = queue, concurrency, log
        self._stop = StopSignal()
        self._threads = ThreadPoolExecutor(concurrency)
        self._attempts: set[asyncio.Future[None]] = set()

    @activity.defn(name=_ACTIVITY)
    async def carry_on(self, run_id: str) -> None:
        stop = StopSignal(self._stop)
        work = asyncio.create_task(self._attempt(run_id, stop))
        self._attempts.add(work)
        work.add_done_callback(self._attempts.discard)
        while not work.done():
            activity.heartbeat()
            try:
                await asyncio.wait([work], timeout=_HEARTBEAT.total_seconds())
            except asyncio.CancelledError:
                # Any other cause means that Temporal lost contact with us; the run is still ours.
                cause = activity.cancellation_details()
                if cause and cause.cancel_requested:
                    stop.request(CANCELLED, "cancelled")
        error = work.exception()
        if error is None:
            return
        if not isinstance(error, RunIsHeld):
            is_masked = isinstance(error, GraphNerveError | Halt)
            self._log(f"run {run_id}: let go: {error if is_masked else type(error).__name__}")
        # Makes Temporal retry. The cause is left out, as Temporal has no need to see it.
        raise ApplicationError("the run is not over", category=ApplicationErrorCategory.BENIGN)

    async def _attempt(self, run_id: str, stop: StopSignal) -> None:
        try:
            await _put_retries_first()
        except RPCError as error:
            self._log(f"run {run_id}: a takeover would wait its turn: {first_line(error)}")
        loop = asyncio.get_running_loop()
        await loop.run_in_executor(self._threads, attempt_run, run_id, stop, self._log)

    async def serve(self, grace: float) -> bool:
        """Serves runs until a signal comes. Returns whether every run was released.

        A run that is waiting for a lost store can't be released, only abandoned.
        """
        require_shared_store()
        with open_store() as store:
            queue = task_queue(self._queue, store.database)
        logging.getLogger("temporalio.core").addHandler(_Outages(self._log))
        signalled = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        worker = Worker(
            await connect(),
            task_queue=queue,
            workflows=[RunWorkflow],
            activities=[self.carry_on],
            identity=worker_name(),
            max_concurrent_activities=self._concurrency,
            max_heartbeat_throttle_interval=_HEARTBEAT,
            graceful_shutdown_timeout=_FOREVER,
            # A frozen worker's open polls swallow tasks, and cached workflows would wait for it.
            activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            workflow_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
            max_cached_workflows=0,
            disable_eager_activity_execution=True,
        )
        self._log(f"worker {worker_name()} takes {self._concurrency} at once from {queue}")
        serving = asyncio.create_task(worker.run())
        await _first_of(serving, signalled.wait())
        if not serving.done():
            self._log(f"stopping: running actions have {grace:g} s to finish")
            signalled.clear()
            self._stop.request("the worker is stopping", gently=True)
            await _first_of(
                worker.shutdown(), signalled.wait(), self._wait_until_idle(), timeout=grace
            )
        self._stop.request("the worker is stopping")
        await _first_of(self._wait_until_idle(), timeout=_LAST_SECONDS)
        # Wait only briefly: Temporal may be down, and doesn't need a clean shutdown.
        await _first_of(serving, timeout=_LAST_SECONDS)
        with explain_errors(), suppress(asyncio.InvalidStateError):
            serving.result()
        self._log("stopped")
        return not self._attempts

    async def _wait_until_idle(self) -> None:
        while self._attempts:
            await asyncio.wait(self._attempts)


async def _put_retries_first() -> None:
    """Raises this activity's priority, or a lost worker's run would wait behind all new ones.

    The workflow could schedule the activity again instead, but workflow tasks have a backlog too.
    """
    current = activity.info()
    if current.priority.priority_key == _FIRST:
        return
    task: dict[str, Any] = {
        "namespace": current.namespace,
        "execution": {"workflow_id": current.workflow_id, "run_id": current.workflow_run_id},
        "id": current.activity_id,
        "activity_options": {"priority": {"priority_key": _FIRST}},
        "update_mask": {"paths": ["priority"]},
    }
    service = activity.client().workflow_service
    await service.update_activity_options(UpdateActivityOptionsRequest(**task), timeout=_SILENCE)


async def _first_of(*waits: Awaitable[object], timeout: float | None = None) -> None:
    tasks = [asyncio.ensure_future(wait) for wait in waits]
    await asyncio.wait(tasks, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
