"""Work that runs side by side. Its branches spend one budget, and stop together."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from dataclasses import dataclass, field
from typing import TypeVar

from graph_nerve.core.usage import Usage
from graph_nerve.system.stop import StopSignal
from graph_nerve.system.turnstile import Turnstile

T = TypeVar("T")


class Budget:
    """What a run has spent on all its branches, and what each is about to spend."""

    def __init__(self, spent: Usage) -> None:
        self._spent, self._lock = spent, threading.Lock()
        self._claims: dict[Branch, Usage] = {}
        self.start_clock()

    def start_clock(self) -> None:
        self._counted_until = time.monotonic()

    def claim(self, branch: "Branch", coming: Usage) -> Usage:
        """Sets `coming` aside for the branch. Returns what is spent, with the others' claims."""
        with self._lock:
            own = self._claims.pop(branch, None)
            spent = sum(self._claims.values(), self._spent)
            self._claims[branch] = own + coming if own else coming
            return spent

    def charge(self, usage: Usage, branch: "Branch | None") -> float:
        """Adds `usage`, in place of the branch's claim. Returns its overlap with the others."""
        with self._lock:
            seconds, before = usage.seconds, self._counted_until
            if branch:
                self._claims.pop(branch, None)
                self.start_clock()
                seconds = self._counted_until - before
            self._spent += usage.with_seconds(seconds)
            return round(usage.seconds - seconds, 4)

    def release(self, branch: "Branch") -> None:
        with self._lock:
            self._claims.pop(branch, None)


@dataclass(frozen=True)
class BranchGroup:
    stop: StopSignal
    budget: Budget
    turnstile: Turnstile = field(default_factory=Turnstile)

    def supervise(self, work: Callable[[], T]) -> T:
        """Runs the graph that holds the branches. On Ctrl-C, LangGraph would wait for them all."""
        if threading.current_thread() is not threading.main_thread():
            return work()
        with ThreadPoolExecutor(1) as pool:
            try:
                return pool.submit(copy_context().run, work).result()
            except KeyboardInterrupt:
                self.stop.request("stopped by Ctrl-C")
                raise


@dataclass(eq=False)
class Branch:
    key: str
    """The key of its stage, item or call."""
    group: BranchGroup
    stop: StopSignal
    is_over: bool = False
