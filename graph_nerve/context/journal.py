"""What a process knows of its run from the events. It reads each of them once."""

from collections import deque
from collections.abc import Callable, Iterable

from graph_nerve.core import events
from graph_nerve.core.errors import JournalMismatch
from graph_nerve.core.keys import CallKey
from graph_nerve.core.run import RunSummary, apply_event
from graph_nerve.core.window_edit import WindowEdit

Interlude = events.UserMessage | events.StateEdited | events.RunResumed | events.ModelReplied
"""What a person did between two steps: a message, an edit of the state, or a fork.

A `ModelReplied` here was stopped midway, and the user sent a message in place of its rest.
"""
EventsAfter = Callable[[int], Iterable[tuple[int, events.Event]]]
"""Yields the stored events after a position, each with its own position."""


class Journal:
    """A fold of the run's events. A graph from `compile` has an empty one."""

    def __init__(
        self,
        events_after: EventsAfter = lambda position: (),
        readers: Iterable[Callable[[events.Event], object]] = (),
    ) -> None:
        """`readers` are other folds, which get each event as it is read."""
        self.summary = RunSummary()
        self.started = 0.0
        """The time of the first event. A fork has its original's."""
        self.interludes: deque[tuple[int, Interlude]] = deque()
        """Those that the driver has not applied yet. The graph stops where one belongs."""
        self.steps_before_turn = 0
        """The step limit counts from the latest user message."""
        self.undos: list[events.ChangesUndone] = []
        self.unanswered_edits: dict[str, WindowEdit] = {}
        """For a step whose last request got no reply, that request's edit of the window."""
        self.outages: set[str] = set()
        """The generators given up on, since the run failed, was forked or got another generator."""
        self.take_message: Callable[[], object] = lambda: None
        """Stores the message that the user has sent while the run worked, and is true if any."""
        self._events_after, self._readers, self._position = events_after, list(readers), 0
        self._positions: dict[str, int] = {}
        """Where each step and call of the top level began."""
        self._last_steps: dict[str, int] = {}
        """For the key of each agent's scope, the last step that has a reply or a call."""
        self._stopped_reply: events.ModelReplied | None = None

    def catch_up(self) -> None:
        """Reads the events that have been stored since the last call."""
        for position, event in self._events_after(self._position):
            self._position = position
            self._track_outages(event)
            apply_event(self.summary, event)
            self._read(event)
            for read in self._readers:
                read(event)

    def listen_before(self, key: str) -> None:
        """Takes a message that the user has sent, unless the step `key` is only being replayed."""
        if not self.interludes and key not in self._positions and self.take_message():
            self.catch_up()

    def interlude_before(self, key: str) -> Interlude | None:
        """Returns the next interlude, if it came before the step or call `key` began."""
        if not self.interludes:
            return None
        position, interlude = self.interludes[0]
        return interlude if position < self._positions.get(key, float("inf")) else None

    def has_message(self) -> bool:
        return any(interlude.type == "user_message" for _, interlude in self.interludes)

    def require_no_step_after(self, scope_key: str, step: int) -> None:
        """Raises if the journal goes on past `step`, where a replay has found it to end."""
        last = self._last_steps.get(scope_key, 0)
        if last > step:
            raise JournalMismatch(
                f"it has step {scope_key}{last}, and its events lead only to step {scope_key}{step}"
            )

    def _read(self, event: events.Event) -> None:
        self.started = self.started or event.time
        match event:
            case events.UserMessage():
                if self._stopped_reply:
                    self.interludes.append((self._position, self._stopped_reply))
                self.interludes.append((self._position, event))
                self.steps_before_turn, self._stopped_reply = self.summary.steps, None
            case events.StateEdited() | events.RunResumed(forked_from=str()):
                self.interludes.append((self._position, event))
            case events.ChangesUndone() if event.keys:
                self.undos.append(event)
            case events.ModelAsked() if event.edit:
                self.unanswered_edits[CallKey(event.key).without_note] = event.edit
            case events.ModelReplied(scope=[], is_partial=True):
                self._stopped_reply = event
            case events.ModelReplied() if event.calls:
                self.unanswered_edits.pop(event.key, None)
                self._note_progress(event)
            case events.ActionStarted() | events.ActionFinished():
                self._note_progress(event)

    def _track_outages(self, event: events.Event) -> None:
        match event:
            case events.Notice(gave_up_on=str(down), fallback=str(successor)):
                self.outages.add(down)
                self.outages.discard(successor)
            case events.RunFinished(scope=[], status="failed"):
                self.outages.clear()
            case events.RunResumed():
                if event.forked_from or event.generator != self.summary.generator:
                    self.outages.clear()

    def _note_progress(self, event: events.BaseEvent) -> None:
        self._last_steps[CallKey(event.key).agent] = event.step
        if not event.scope:
            self._positions.setdefault(event.key, self._position)
            self._stopped_reply = None
