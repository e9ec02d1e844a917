"""Durations, and waiting that a deadline or a stop request cuts short."""

import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextvars import copy_context
from typing import TypeVar

from graph_nerve.core.errors import Halt, HaltStatus

T = TypeVar("T")

POLL_SECONDS = 0.1
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = r"(\d+(?:\.\d+)?)\s*(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?)?|d(?:ays?)?)\s*"


def duration(value: object) -> float:
    """Seconds in `30s`, `2m`, `1h30m`, `500ms` or a bare number."""
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError(f"'{value}' is not a duration: write it like 30s, 2m, 1h30m or 500ms")
    parts = re.findall(_PART, text)
    return sum(float(number) * _UNITS.get(unit, _UNITS[unit[0]]) for number, unit in parts)


class Stop:
    """Lets another thread end a run. Everything that waits checks it, and its `parent`."""

    def __init__(self, parent: "Stop | None" = None) -> None:
        self._parent = parent
        self._request: tuple[HaltStatus, str, bool] | None = None

    def request(
        self, reason: str, status: HaltStatus = "interrupted", *, gently: bool = False
    ) -> None:
        """`gently` lets the request or action in progress finish."""
        self._request = status, reason, gently

    def check(self, *, between_nodes: bool = False) -> None:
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

    def within(self, seconds: float, work: Callable[[], T]) -> T:
        """The result of `work`, or `TimeoutError`. Late work is abandoned, not killed."""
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
        while not done.wait(min(POLL_SECONDS, deadline - time.monotonic())):
            self.check()
            if time.monotonic() >= deadline:
                raise TimeoutError(f"no answer within {seconds:g} s")
        return future.result()
