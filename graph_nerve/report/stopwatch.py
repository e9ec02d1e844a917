"""Timing a run's requests and calls from its events."""

from graph_nerve.core import events
from graph_nerve.report.spans import Span
from graph_nerve.report.tree import CallEntry, Track

BETWEEN_WORK = (events.ChangesUndone, events.StateEdited)
"""What a person does to a run while no process works on it."""


class Stopwatch:
    """Gives each step the spans of its requests, and each call those in which it ran."""

    def __init__(self) -> None:
        self._requests: dict[int, Span] = {}  # Those with no reply yet, by their track's id.
        self._calls: dict[str, Span] = {}  # Those with no outcome yet, by key.
        self._latest = 0.0
        self._resumed = 0.0

    def follow(self, track: Track, event: events.Event) -> None:
        """Takes the next event, which has been added to `track` already."""
        match event:
            case events.RunResumed() | events.RunQueued():
                self.stop()
                self._resumed = event.time
            case events.ModelAsked():
                self._end_request(track, event.time)
                self._requests[id(track)] = Span(event.time, event.time)
                track.step(event.step).asking.append(self._requests[id(track)])
            case events.ModelReplied() | events.RunFinished(scope=[_, *_]):
                self._end_request(track, event.time)
            case events.ActionStarted() | events.QuestionAnswered():
                call = track.calls[event.key][1]
                self._calls[event.key] = Span(event.time, event.time)
                call.running.append(self._calls[event.key])
            case events.QuestionAsked():
                # Beside a slow branch, this is stored long after the call began to wait.
                self._calls.pop(event.key, None)
            case events.ActionFinished():
                self._end_call(track.calls[event.key][1], event)
            case events.HookFinished() if event.step and not event.ending:
                track.step(event.step).hooks.append(Span(event.time - event.seconds, event.time))
        if not isinstance(event, BETWEEN_WORK):
            self._latest = max(self._latest, event.time)
        if isinstance(event, events.RunFinished) and not event.scope:
            self.stop()

    def stop(self) -> None:
        """Ends all unfinished work at the latest event, which is all that a killed run tells."""
        for span in (*self._requests.values(), *self._calls.values()):
            span.end = self._latest
        self._requests.clear()
        self._calls.clear()

    def _end_request(self, track: Track, time: float) -> None:
        if id(track) in self._requests:
            self._requests.pop(id(track)).end = time

    def _end_call(self, call: CallEntry, event: events.ActionFinished) -> None:
        if event.key in self._calls:
            self._calls.pop(event.key).end = event.time
        elif call.started:  # It was run again after a stop, and only its first start is stored.
            start = max(event.time - event.usage.seconds, self._resumed)
            call.running.append(Span(start, event.time))
