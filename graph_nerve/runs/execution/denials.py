"""The denials that a run has been given. Each holds for its call, whatever has changed since."""

from graph_nerve.context.run import RunContext
from graph_nerve.core import events
from graph_nerve.core.outcome import Verdict
from graph_nerve.core.run import RunSummary, apply_event


class Denials:
    """Follows a run's events, and knows the denied calls that have no outcome yet."""

    def __init__(self) -> None:
        self._recorded: dict[str, events.ApprovalAnswered] = {}
        self._queued: dict[str, events.Answer] = {}

    def read(self, event: events.Event) -> None:
        match event:
            case events.RunQueued(answer=events.Answer(approved=False) as answer):
                self._queued[answer.question.key] = answer
            case events.ApprovalAnswered(approved=False):
                self._recorded[event.key] = event
            case events.ActionStarted() | events.ActionFinished():
                self._queued.pop(event.key, None)
                self._recorded.pop(event.key, None)
            case events.RunResumed(forked_from=str()):
                self._queued.clear()
                self._recorded.clear()

    def enforce(self, run: RunContext, so_far: RunSummary, given: events.Answer | None) -> None:
        """Records the new denials, and hands all to the graph. It might not ask again."""
        if given and not given.approved:
            self._queued[given.question.key] = given
        for key, answer in self._queued.items():
            if key not in self._recorded:
                denial = events.ApprovalAnswered(
                    name=answer.question.name,
                    approved=False,
                    by=answer.by,
                    reason=answer.reason,
                    **answer.question.place,
                )
                self._recorded[key] = run.emit(denial, flush=True)
                apply_event(so_far, self._recorded[key])
        run.denials = {
            key: Verdict(approved=False, reason=denial.reason, by=denial.by)
            for key, denial in self._recorded.items()
        }
