"""What people have brought to a stored run between its steps: messages, edits and forks."""

from collections import deque
from collections.abc import Callable

from graph_nerve.core import events

Interlude = events.UserMessage | events.StateEdited | events.RunResumed | events.ModelReplied
"""A reply is one only if it was stopped midway, and a message came in place of the rest."""


class Backlog:
    """The interludes that the graph has not been given yet, in order.

    The graph stops where one belongs. The runner then applies it, and starts the graph again.
    """

    def __init__(self, listen: Callable[[], events.UserMessage | None] = lambda: None) -> None:
        """`listen` stores and returns a message that was sent while the run worked, if one was."""
        self.waiting: deque[tuple[int, Interlude]] = deque()
        self.steps_before_turn = 0
        """The step limit counts from the latest user message."""
        self.undos: list[events.ChangesUndone] = []
        """These are no interludes: every agent of the run reads them in its next request."""
        self._positions: dict[str, int] = {}
        self._listen, self._count, self._steps = listen, 0, 0
        self._partial: events.ModelReplied | None = None

    def read(self, event: events.Event) -> None:
        """Takes note of the run's next event."""
        position, self._count = self._count, self._count + 1
        match event:
            case events.UserMessage():
                self.waiting += [(position, one) for one in (self._partial, event) if one]
                self.steps_before_turn, self._partial = self._steps, None
            case events.ModelReplied(scope=[], is_partial=True):
                self._partial = event
            case events.StateEdited() | events.RunResumed(forked_from=str()):
                self.waiting.append((position, event))
            case events.ChangesUndone():
                self.undos.append(event)
            case events.ModelReplied() | events.ActionStarted() | events.ActionFinished():
                self._steps += event.usage.steps if event.type == "model_replied" else 0
                if not event.scope:
                    self._positions.setdefault(event.key, position)
                    self._partial = None if event.key else self._partial

    def listen_before(self, key: str, steps: int) -> None:
        """Takes a message that waits, unless the step `key` is only being replayed.

        The run has taken `steps` steps so far.
        """
        if self.waiting or key in self._positions:
            return
        if message := self._listen():
            self._steps = steps
            self.read(message)
        self._partial = None  # The step is taken anew, so its reply replaces a stopped one.

    def due_before(self, key: str) -> Interlude | None:
        """Returns the next interlude, if it came before the step or call `key` began."""
        if self.waiting and self.waiting[0][0] < self._positions.get(key, float("inf")):
            return self.waiting[0][1]
        return None

    def has_message(self) -> bool:
        return any(event.type == "user_message" for _, event in self.waiting)
