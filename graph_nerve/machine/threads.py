"""Threads: starting them, waiting for them, their number, and the one bridge to async code."""

import asyncio
import inspect
import os
import threading
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextvars import copy_context
from typing import Any, TypeVar

from graph_nerve.core.errors import SetupError

T = TypeVar("T")

POLL_SECONDS = 0.1
"""No wait of the main thread may be longer. The system may hand a signal to any thread, and
Python then handles it only when the main one wakes up."""


def start_thread(work: Callable[[], T], *, daemon: bool = False) -> Future[T]:
    """Runs `work` in a new thread, with the caller's context variables."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def attempt() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=(attempt,), daemon=daemon).start()
    return future


def wait_for_any(futures: Collection[Future[T]]) -> set[Future[T]]:
    """Returns the futures that are done, once there is one."""
    while True:
        done = wait(futures, POLL_SECONDS, FIRST_COMPLETED).done
        if done:
            return done


def settle(value: Any, loop: asyncio.AbstractEventLoop | None) -> Future[Any]:
    """Returns a future of `value`. An awaitable runs on `loop`, or else on a loop of its own."""

    async def wait_for(pending: Awaitable[Any]) -> Any:
        return await pending

    if not inspect.isawaitable(value):
        future: Future[Any] = Future()
        future.set_result(value)
        return future
    if loop:
        return asyncio.run_coroutine_threadsafe(wait_for(value), loop)
    # This thread may run a loop already, as in Jupyter.
    return start_thread(lambda: asyncio.run(wait_for(value)), daemon=True)


def chosen_threads() -> int:
    """Returns `$GRAPH_NERVE_THREADS`, or 0 to let each embedded model decide."""
    chosen = os.environ.get("GRAPH_NERVE_THREADS", "")
    if chosen and not (chosen.isdecimal() and 0 < int(chosen) <= 512):
        raise SetupError(f"GRAPH_NERVE_THREADS is '{chosen}': set it to a number from 1 to 512")
    return int(chosen or 0)
