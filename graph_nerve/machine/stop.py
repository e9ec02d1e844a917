"""Stopping a run from another thread, waits that a stop ends early, and staggered starts."""

import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from graph_nerve.core.errors import Halt, HaltStatus
from graph_nerve.machine.threads import POLL_SECONDS, start_thread

T = TypeVar("T")
_LONGEST_TURN = 0.05


class _StopRequest(NamedTuple):
    status: HaltStatus
    reason: str
    gently: bool


class StopSignal:
    """Lets another thread end a run. Everything that waits checks it, and its `parent`."""

    def __init__(self, parent: "StopSignal | None" = None) -> None:
        self._parent = parent
        self._request: _StopRequest | None = None
        self._error: BaseException | None = None
        self.has_waited = threading.Event()

    def request(
        self, reason: str, status: HaltStatus = "interrupted", *, gently: bool = False
    ) -> None:
        """Asks the run to stop. With `gently`, the model request or action in progress finishes."""
        self._request = _StopRequest(status, reason, gently)

    @property
    def is_requested(self) -> bool:
        """Whether it has been asked to stop at once."""
        is_own = bool(self._request and not self._request.gently)
        return is_own or bool(self._parent and self._parent.is_requested)

    def fail(self, error: BaseException) -> None:
        """Stops the run at the next check between nodes, which raises the first such error."""
        self._error = self._error or error

    def check(self, *, between_nodes: bool = False) -> None:
        """Raises if the run is to stop. A gentle stop takes effect only `between_nodes`."""
        if self._error and between_nodes:
            raise self._error
        if self._request:
            status, reason, gently = self._request
            if between_nodes or not gently:
                raise Halt(status, reason)
        if self._parent:
            self._parent.check(between_nodes=between_nodes)

    def sleep(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        self.check()
        while (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, POLL_SECONDS))
            self.check()

    def note_wait(self) -> None:
        """Says that the work now waits for a model or a program, and needs no CPU."""
        self.has_waited.set()
        if self._parent:
            self._parent.note_wait()

    def wait_for(self, future: Future[T], seconds: float = float("inf")) -> T:
        """Returns the future's result. Raises on a stop, or after `seconds`."""
        deadline = time.monotonic() + seconds
        while not wait([future], min(POLL_SECONDS, deadline - time.monotonic())).done:
            self.check()
            if time.monotonic() >= deadline:
                raise TimeoutError(f"no answer within {seconds:g} s")
        return future.result()

    def run_with_timeout(self, seconds: float, work: Callable[[], T]) -> T:
        """Runs `work` in a thread. Raises on a timeout or a stop, leaving the thread running."""
        future = start_thread(work, daemon=True)
        self.note_wait()
        return self.wait_for(future, seconds)


class Turnstile:
    """Lets threads start one at a time, each as soon as the one before it has to wait.

    Threads that start together share Python's one interpreter, and so all reach the model at the
    same late moment. Staggered, one thread works while the others wait for their replies. Without
    it, 50 callers of `benchmarks/serve.py` take 1.7 times the ideal.
    """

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
