"""The approvals that a person has given for the rest of a run."""

from graph_nerve.core import events
from graph_nerve.core.allow import starts_with


class StandingApprovals:
    """Follows a run's approvals, and finds one that covers a request. A fork inherits none."""

    def __init__(self) -> None:
        self._given: list[tuple[events.ApprovalRequested, events.ApprovalAnswered]] = []
        self._asked: dict[str, events.ApprovalRequested] = {}

    def read(self, event: events.Event) -> None:
        match event:
            case events.ApprovalRequested():
                self._asked[event.key] = event
            case events.ApprovalAnswered():
                if request := self._asked.pop(event.key, None):
                    self.add(request, event)
            case events.RunResumed(forked_from=str()):
                self._given.clear()

    def add(self, request: events.ApprovalRequested, answer: events.ApprovalAnswered) -> None:
        if answer.approved and answer.always:
            self._given.append((request, answer))

    def find(self, request: events.ApprovalRequested) -> events.ApprovalAnswered | None:
        return next((given[1] for given in self._given if _covers(*given, request)), None)


def _covers(
    asked: events.ApprovalRequested, answer: events.ApprovalAnswered, new: events.ApprovalRequested
) -> bool:
    if answer.edits_in:
        return new.edits_in == answer.edits_in
    if (new.scope, new.name) != (asked.scope, asked.name):  # It may run in another folder.
        return False
    if answer.first_words:
        return starts_with(new.command, answer.first_words)
    return new.command == asked.command
