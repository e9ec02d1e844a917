"""Following or cancelling a run that another process is executing."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from graph_nerve.core.errors import Halt
from graph_nerve.core.events import ActionStarted, Event, HookFinished, Notice, RunQueued
from graph_nerve.core.run import CANCELLED, UNDER_WAY, RunSummary
from graph_nerve.machine.stop import StopSignal
from graph_nerve.runs.execution.notifications import deliver_while_held
from graph_nerve.store.database import RunIsHeld
from graph_nerve.store.stored_run import StoredRun

_POLL_SECONDS = 0.2
_CANCEL_SECONDS = 15


def follow(
    stored: StoredRun,
    listener: Callable[[Event], object] | None,
    stop: StopSignal | None = None,
    *,
    from_start: bool = True,
) -> RunSummary:
    """Waits until the run stops. `listener` gets its events, or those since it was last queued.

    `stop` ends only the waiting.
    """
    seen = 0
    if not from_start:
        seen = (
            max(
                number for number, event in stored.numbered_events() if isinstance(event, RunQueued)
            )
            - 1
        )
    while True:
        run = stored.final_summary()
        is_released = run and not stored.database.is_held(stored.id)
        if listener:
            for number, event in stored.numbered_events(seen):
                listener(event)
                seen = number
        if run and is_released:
            return run
        try:
            StopSignal(stop).sleep(_POLL_SECONDS)
        except Halt:
            return stored.summary()


def cancel_all(runs: Sequence[StoredRun], by: str | None = None) -> list[RunSummary]:
    """Cancels the runs and waits for them. A run whose process is silent may stop later."""
    for stored in runs:  # Ask all first, so that none starts while we wait for another.
        stored.request_cancel()
    return [_wait_for_cancel(stored, by) for stored in runs]


def _wait_for_cancel(stored: StoredRun, by: str | None) -> RunSummary:
    deadline = time.monotonic() + _CANCEL_SECONDS
    while time.monotonic() < deadline:
        with suppress(RunIsHeld), stored.database.hold(stored.id, evict=True):
            if stored.summary().status in (*UNDER_WAY, "paused"):
                run = stored.end("cancelled", _reason(stored, by))
                deliver_while_held(stored)
                return run
            return stored.save_final_summary()
    return stored.summary()


def _reason(stored: StoredRun, by: str | None) -> str:
    reason = f"{CANCELLED} by {by}" if by else CANCELLED
    asides = Notice | RunQueued | HookFinished
    *_, last = (event for event in stored.events() if not isinstance(event, asides))
    if isinstance(last, ActionStarted):
        return f"{reason}; its process didn't answer, so {last.name} may still take effect"
    return reason
