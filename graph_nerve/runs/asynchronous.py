"""The public functions for asyncio. Each runs its blocking twin in a thread of its own."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable
from functools import partial
from typing import Any, TypeVar

import anyio

from graph_nerve.core.events import Delta, Event
from graph_nerve.core.run import RunSummary
from graph_nerve.machine.stop import StopSignal
from graph_nerve.machine.threads import start_thread
from graph_nerve.runs.options import Source
from graph_nerve.runs.result import Run
from graph_nerve.runs.start import resume, run

T = TypeVar("T")


async def arun(tasklet: Source, **options: Any) -> Run:
    """Works as `run` does. Cancelling the task interrupts the run, which stays resumable.

    Args:
        tasklet: What `load` returns, or the path or name that it takes.
        **options: As for `run`. A callback may be async, and is then awaited on your event loop.
    """
    return await call_in_thread(partial(run, tasklet), **options)


async def aresume(run: RunSummary | str, /, **options: Any) -> Run:
    """Works as `resume` does, and is cancelled as `arun` is.

    Args:
        run: A `Run`, its id, or a unique prefix of its id.
        **options: As for `resume`.
    """
    return await call_in_thread(partial(resume, run), **options)


async def astream(tasklet: Source, **options: Any) -> AsyncIterator[Event]:
    """Works as `stream` does. Closing the iterator, or cancelling its reader, interrupts the run.

    Args:
        tasklet: What `load` returns, or the path or name that it takes.
        **options: As for `run`.
    """
    loop = asyncio.get_running_loop()
    arrivals: asyncio.Queue[Event | None] = asyncio.Queue()
    listener, watcher = options.get("on_event"), options.get("on_delta")

    async def hand_over(event: Event) -> None:
        if listener and inspect.isawaitable(pending := listener(event)):
            await pending
        if not task.cancelling():  # As when the loop closes: nobody will read any more.
            arrivals.put_nowait(event)
            await arrivals.join()

    def pass_on(delta: Delta) -> object:
        loop.call_soon_threadsafe(arrivals.put_nowait, delta)
        return watcher(delta) if watcher else None

    options |= {"on_event": hand_over, "on_delta": pass_on}
    task: asyncio.Task[Run] = asyncio.create_task(arun(tasklet, **options))
    task.add_done_callback(lambda task: arrivals.put_nowait(None))
    try:
        while event := await arrivals.get():
            yield event
            arrivals.task_done()
        task.result()
    finally:
        task.cancel()
        await _wait_through_cancellation(task)


async def call_in_thread(work: Callable[..., T], **options: Any) -> T:
    """Calls `work` with the options, a stop signal and this event loop."""
    stop = StopSignal(options.get("stop"))
    options |= {"stop": stop, "loop": asyncio.get_running_loop()}
    result = asyncio.wrap_future(start_thread(partial(work, **options)))
    try:
        return await asyncio.shield(result)
    except asyncio.CancelledError:
        stop.request("its caller stopped waiting")
        await _wait_through_cancellation(result)
        raise


async def _wait_through_cancellation(future: asyncio.Future[Any]) -> None:
    """Waits until the run is stored. anyio would cancel every wait in a cancelled scope."""
    with anyio.CancelScope(shield=True):
        await asyncio.wait([future])
