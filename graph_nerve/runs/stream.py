"""A run as an iterator of its events."""

import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any

from graph_nerve.core.events import Delta, Event
from graph_nerve.machine.stop import StopSignal
from graph_nerve.machine.threads import POLL_SECONDS, settle, start_thread, wait_for_any
from graph_nerve.runs.options import Source
from graph_nerve.runs.start import run


def stream(
    tasklet: Source,
    *,
    prompt: str | None = None,
    run_id: str | None = None,
    **options: Any,
) -> Iterator[Event]:
    """Runs a tasklet as `run` does, and yields its events and deltas as they happen.

    The run waits until each event has been taken. Leaving the loop interrupts the run.

    Args:
        tasklet: What `load` returns, or the path or name that it takes.
        prompt: The task. It overrides the tasklet's own.
        run_id: The new run's id. By default one is generated.
        **options: As for `run`.
    """
    stop = options.get("stop") or StopSignal()
    listener = options.get("on_event")
    watcher = options.get("on_delta")
    arrivals: SimpleQueue[Event | None] = SimpleQueue()
    wanted = threading.Semaphore(0)  # The reader releases it to let the run go on.
    abandoned = threading.Event()

    def hand_over(event: Event) -> None:
        if listener:
            settle(listener(event), None).result()
        arrivals.put(event)
        # Poll: the reader may never come back, and Python waits for this thread at exit.
        while not (abandoned.is_set() or wanted.acquire(timeout=POLL_SECONDS)):
            if not threading.main_thread().is_alive():
                leave()

    def pass_on(delta: Delta) -> None:
        """Queues a delta without waiting, which would count against the call's timeout."""
        if watcher:
            settle(watcher(delta), None).result()
        arrivals.put(delta)

    def leave() -> None:
        stop.request("its reader stopped")
        abandoned.set()

    options |= {"on_event": hand_over, "on_delta": pass_on, "stop": stop}
    outcome = start_thread(lambda: run(tasklet, prompt=prompt, run_id=run_id, **options))
    outcome.add_done_callback(lambda _: arrivals.put(None))

    def take() -> Event | None:
        while True:
            with suppress(Empty):
                return arrivals.get(timeout=POLL_SECONDS)

    try:
        while event := take():
            yield event
            if not isinstance(event, Delta):
                wanted.release()
    finally:
        if not outcome.done():
            leave()
        wait_for_any([outcome])
    outcome.result()
