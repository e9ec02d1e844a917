"""Work that runs side by side. Its branches spend one budget, and stop together."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from graph_nerve.core.usage import Usage
from graph_nerve.machine.stop import StopSignal, Turnstile
from graph_nerve.machine.threads import start_thread, wait_for_any

T = TypeVar("T")


def note_branch(error: BaseException, key: str) -> None:
    """Notes where an error began. The branches that it stops raise the same object."""
    vars(error).setdefault("branch", key)


def branch_of(error: BaseException | None) -> str | None:
    return getattr(error, "branch", None)


class Budget:
    """What a run has spent on all its branches, and what each is about to spend."""

    def __init__(self, spent: Usage) -> None:
        self.spent = spent
        self._lock = threading.Lock()
        self._claims: dict[Branch, Usage] = {}
        self.start_clock()

    def start_clock(self) -> None:
        self._counted_until = time.monotonic()

    def claim(self, branch: "Branch", coming: Usage) -> Usage:
        """Sets `coming` aside for the branch. Returns what is spent, with the others' claims."""
        with self._lock:
            own = self._claims.pop(branch, None)
            spent = sum(self._claims.values(), self.spent)
            self._claims[branch] = own + coming if own else coming
            return spent

    def charge(self, usage: Usage, branch: "Branch | None") -> float:
        """Adds `usage`, in place of the branch's claim. Returns its overlap with the others."""
        with self._lock:
            seconds = usage.seconds
            if branch:  # Branches overlap, so count only the time since the last charge.
                before = self._counted_until
                self._claims.pop(branch, None)
                self.start_clock()
                seconds = self._counted_until - before
            self.spent += usage.with_seconds(seconds)
            return round(usage.seconds - seconds, 4)

    def release(self, branch: "Branch") -> None:
        with self._lock:
            self._claims.pop(branch, None)


@dataclass(frozen=True)
class BranchGroup:
    """Branches that an error or a Ctrl-C stops together."""

    stop: StopSignal
    turnstile: Turnstile = field(default_factory=Turnstile)

    def supervise(self, work: Callable[[], T]) -> T:
        """Runs the graph that holds the branches. On Ctrl-C, LangGraph would wait for them all."""
        if threading.current_thread() is not threading.main_thread():
            return work()
        started = []
        try:
            started.append(start_thread(work))
            return wait_for_any(started).pop().result()
        except KeyboardInterrupt:
            self.stop.request("stopped by Ctrl-C")
            while not all(future.done() for future in started):
                with suppress(KeyboardInterrupt):  # The store must outlast the branches.
                    wait_for_any(started)
            raise


@dataclass(eq=False)
class Branch:
    """A stage, an item or a call that runs beside others."""

    key: str
    group: BranchGroup
    stop: StopSignal
    is_over: bool = False
