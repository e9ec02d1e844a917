"""Stopping a run from another thread, and waits that end early when it is stopped."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import copy_context
from typing import TypeVar

from graph_nerve.core.errors import Halt, HaltStatus

T = TypeVar("T")

POLL_SECONDS = 0.1


class StopSignal:
    """Lets another thread end a run. Everything that waits checks it, and its `parent`."""

    def __init__(self, parent: "StopSignal | None" = None) -> None:
        self._parent = parent
        self._request: tuple[HaltStatus, str, bool] | None = None
        self._error: BaseException | None = None
        self.has_waited = threading.Event()

    def request(
        self, reason: str, status: HaltStatus = "interrupted", *, gently: bool = False
    ) -> None:
        """Asks the run to stop. With `gently`, the model request or action in progress finishes."""
        self._request = status, reason, gently

    def fail(self, error: BaseException) -> None:
        """Stops gently, by raising the first such error again wherever this is checked."""
        self._error = self._error or error

    def check(self, *, between_nodes: bool = False) -> None:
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

    def wait_for(self, future: Future[T]) -> T:
        while not future.done():
            with suppress(TimeoutError):
                future.exception(POLL_SECONDS)
            self.check()
        return future.result()

    def run_with_timeout(self, seconds: float, work: Callable[[], T]) -> T:
        """Runs `work` in a thread. Raises on a timeout or a stop, leaving the thread running."""
        future: Future[T] = Future()
        done = threading.Event()

        def attempt() -> None:
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
            done.set()

        deadline = time.monotonic() + seconds
        threading.Thread(target=copy_context().run, args=(attempt,), daemon=True).start()
        self.note_wait()
        while not done.wait(min(POLL_SECONDS, deadline - time.monotonic())):
            self.check()
            if time.monotonic() >= deadline:
                raise TimeoutError(f"no answer within {seconds:g} s")
        return future.result()
