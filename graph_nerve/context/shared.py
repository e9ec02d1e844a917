"""What the runs of a batch share: one budget, and the pace at which a server takes requests."""

import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from graph_nerve.core.errors import Halt
from graph_nerve.core.run import RunSummary
from graph_nerve.core.usage import Usage
from graph_nerve.machine.threads import POLL_SECONDS
from graph_nerve.models.faults import LONGEST_WAIT, ProviderFault
from graph_nerve.spec.limits import Limits

_SUBJECT = "the batch "
_SHORTEST_PAUSE = 0.5


class Throttle:
    """Slows all requests to one model when its server answers any of them with a 429.

    A 429 may mean "too soon" or "too many at once". So all requests wait as long as the server
    asks, and then half as many go at once. That number grows again with each answer.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._sending = 0
        self._allowed = math.inf
        self._paused_until = 0.0

    @contextmanager
    def admit(self, sleep: Callable[[float], None]) -> Iterator[None]:
        """Waits until a request may be sent, and learns from how it ends."""
        while not self._enter():
            sleep(POLL_SECONDS)
        try:
            yield
        except ProviderFault as fault:
            if fault.is_rate_limit:
                self._slow_down(fault.retry_after or _SHORTEST_PAUSE)
            raise
        else:
            with self._lock:
                self._allowed += 0.25 / self._allowed  # One more after four full rounds.
        finally:
            with self._lock:
                self._sending -= 1

    def _enter(self) -> bool:
        with self._lock:
            if time.monotonic() < self._paused_until or self._sending + 1 > self._allowed:
                return False
            self._sending += 1
            return True

    def _slow_down(self, seconds: float) -> None:
        if seconds > LONGEST_WAIT:  # The run fails and says why, which beats a silent wait.
            return
        with self._lock:
            self._allowed = max(1, min(self._allowed, self._sending / 2))
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)


class SharedBudget:
    """Limits on what several runs spend together.

    Each run checks it before every request, so it is passed by at most one reply for each of them.
    """

    def __init__(self, limits: Limits, spent: Usage) -> None:
        """`spent` is what earlier commands used. Its seconds are wall time."""
        self.limits = limits
        self.throttles: defaultdict[str, Throttle] = defaultdict(Throttle)
        """By the name of the model."""
        self._spent = spent
        self._started = time.monotonic() - spent.seconds
        self._lock = threading.Lock()
        self._reason: str | None = None

    @property
    def spent(self) -> Usage:
        return self._spent.with_seconds(time.monotonic() - self._started)

    def charge(self, usage: Usage) -> None:
        with self._lock:
            self._spent += usage

    def why_used_up(self) -> str | None:
        """Says which limit is reached, or has refused a request. None: work may go on."""
        if self._reason:
            return self._reason
        reason = self.limits.check(self.spent)
        return reason and _SUBJECT + reason

    def require(self, coming: Usage) -> None:
        """Raises `Halt` if a request that uses `coming` would reach a limit."""
        reason = self.limits.check(self.spent + coming)
        if reason:
            self._reason = _SUBJECT + reason
            raise Halt("limit", self._reason)


def is_stopped_by_budget(run: RunSummary) -> bool:
    """Tells a run that its batch's budget stopped from one that reached a limit of its own."""
    return run.status == "limit" and (run.reason or "").startswith(_SUBJECT)
