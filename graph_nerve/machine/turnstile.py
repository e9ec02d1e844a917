"""Starting threads one at a time, each as soon as the one before it has to wait.

Threads that start together share Python's one interpreter, and so all reach the model at the same
late moment. Staggered, one thread works while the others wait for their replies. Without it,
50 callers of `benchmarks/serve.py` take 1.7 times the ideal.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from graph_nerve.machine.stop import StopSignal

_LONGEST_TURN = 0.05


class Turnstile:
    """Lets threads start one at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._previous: threading.Event | None = None

    @contextmanager
    def admit(self, stop: StopSignal | None) -> Iterator[StopSignal]:
        """Waits for this thread's turn, and yields the stop signal that its work must wait with."""
        own = StopSignal(stop)
        with self._lock:
            if self._previous:
                self._previous.wait(_LONGEST_TURN)
            self._previous = own.has_waited
        try:
            yield own
        finally:
            own.has_waited.set()
