"""What a run waits for, and what became of a call that no longer waits."""

from dataclasses import dataclass

from graph_nerve.core import events
from graph_nerve.core.run import UNDER_WAY, RunSummary
from graph_nerve.store.stored_run import StoredRun

Asked = events.ApprovalRequested | events.QuestionAsked


@dataclass(frozen=True)
class Waiting:
    """A call that waits for an approval or an answer."""

    asked: Asked
    since: float
    """When it was first asked. Each resume may ask it again."""


def find_waiting(stored: StoredRun, run: RunSummary) -> list[Waiting]:
    """Returns the calls that a pause has left open, even while the run does their neighbour."""
    if run.status not in ("paused", *UNDER_WAY):
        return []
    unanswered: dict[str, Waiting] = {}
    at_last_pause: set[str] = set()
    for event in stored.events():
        match event:
            case events.ApprovalRequested() | events.QuestionAsked():
                earlier = unanswered.get(event.key)
                unanswered[event.key] = Waiting(event, earlier.since if earlier else event.time)
            case events.RunQueued(answer=events.Answer() as answer):
                unanswered.pop(answer.question.key, None)
                at_last_pause.discard(answer.question.key)
            case (
                events.ApprovalAnswered()
                | events.QuestionAnswered()
                | events.ActionStarted()
                | events.ActionFinished()
            ):
                unanswered.pop(event.key, None)
            case events.UserMessage():
                unanswered.clear()
            case events.RunFinished(scope=[]):
                at_last_pause = set(unanswered) if event.status == "paused" else set()
    if run.status == "paused":  # A call that was not asked again no longer needs approval.
        at_last_pause = {request.key for request in run.approvals}
        questions = [key for key, call in unanswered.items() if call.asked.type == "question_asked"]
        at_last_pause.update(questions[-1:])
    return [waiting for key, waiting in unanswered.items() if key in at_last_pause]


def describe_answer(stored: StoredRun, key: str) -> str | None:
    """Says who has answered a call, and whether it has run, if anyone has."""
    said = None
    effect = ""
    for event in stored.events():
        answer = event.answer if isinstance(event, events.RunQueued) else None
        if answer and answer.question.key == key:
            said = _describe_verdict(answer)
        elif event.key != key:
            continue
        elif isinstance(event, events.ApprovalAnswered):
            said = _describe_verdict(event)
        elif isinstance(event, events.QuestionAnswered):
            said = f"{event.by or 'someone'} has answered that question already"
        elif isinstance(event, events.ActionStarted):
            effect = ", and it has started"
        elif isinstance(event, events.ActionFinished) and effect:
            effect = ", and it has run"
    return said and said + effect


def _describe_verdict(answer: events.Answer | events.ApprovalAnswered) -> str:
    verb = "approved" if answer.approved else "denied"
    return f"{answer.by or 'someone'} has {verb} that call already"
