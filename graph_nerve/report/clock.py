"""Wall time, less the time for which a run was stopped or waited for a person."""

from dataclasses import dataclass

from graph_nerve.core import events

_ASKING = (events.ApprovalRequested, events.QuestionAsked)


@dataclass
class Period:
    """From the first to the last event of a step or a call, by the run's `Clock`."""

    start: float | None = None
    seconds: float = 0

    def extend(self, now: float) -> None:
        self.start = now if self.start is None else self.start
        self.seconds = now - self.start


class Clock:
    """Follows a run's events, and counts the seconds for which it has been at work."""

    def __init__(self) -> None:
        self.now, self._is_stopped = 0.0, False
        self._last: events.Event | None = None
        self._time = 0.0

    def advance(self, event: events.Event) -> None:
        # A killed run has no ending, so the gap before a resume never counts.
        is_return = isinstance(event, events.RunResumed | events.RunQueued)
        if self._last and not (self._is_stopped or is_return or isinstance(self._last, _ASKING)):
            self.now += max(event.time - self._time, 0)  # Branches store events out of order.
        self._last, self._time = event, max(self._time, event.time)
        if is_return or (isinstance(event, events.RunFinished) and not event.scope):
            self._is_stopped = not isinstance(event, events.RunResumed)
