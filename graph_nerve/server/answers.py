"""Checking a caller's answer, for a run that is paused or still busy with another call."""

from graph_nerve.core import events
from graph_nerve.core.allow import starts_with
from graph_nerve.core.errors import UsageError
from graph_nerve.core.run import UNDER_WAY
from graph_nerve.runs.execution.reopening import Reply, Stale
from graph_nerve.runs.execution.waiting import Asked
from graph_nerve.server.callers import Caller
from graph_nerve.server.messages import Forbidden, Resume
from graph_nerve.store.early_answers import EarlyAnswer, read_answers
from graph_nerve.store.stored_run import StoredRun
from graph_nerve.store.tokens import digest_of


def read_reply(caller: Caller, body: Resume, command_digest: str | None) -> Reply:
    if (body.always or body.first_words) and not body.approve:
        raise UsageError("'always' and 'first_words' widen an approval: send 'approve': true")
    if body.approve is None:
        if body.prompt is None:
            raise UsageError("send 'approve' and 'call', or the answer to a question as 'prompt'")
        return Reply(text=body.prompt, call=body.call, only_answers=True)
    if not caller.is_approver:
        raise Forbidden("only an approver may approve or deny: `token add NAME --approver`")
    if body.call is None:
        raise UsageError("'approve' needs 'call': the 'key' of one of the run's 'approvals'")
    if body.approve and body.prompt:
        raise UsageError("only a denial takes a reason: deny the call, or leave the reason out")
    if body.command is not None:
        command_digest = digest_of(body.command)
    return Reply(
        approve=body.approve,
        call=body.call,
        reason=body.prompt or "",
        command_digest=command_digest,
        always=body.always,
        first_words=body.first_words,
        only_answers=True,
    )


def refuse_second_answer(stored: StoredRun, reply: Reply) -> None:
    """An answer with no key is for the run's one open question."""
    for early in read_answers(stored).values():
        is_same = early.call == reply.call if reply.call else early.approve is None
        if is_same and not has_lapsed(stored, early):
            raise Stale(f"{early.by} has {_verb_for(early.approve)} that call already")


def check_early_answer(asked: Asked, reply: Reply) -> None:
    """Raises now what `reopen` would raise once the run has paused, when the caller has left."""
    if isinstance(asked, events.QuestionAsked):
        if reply.approve is not None:
            raise Stale(f"call {asked.key} is a question: send its answer as 'prompt'")
        return
    if reply.approve is None:
        raise Stale(f"call {asked.key} waits for approval: send 'approve'")
    if reply.command_digest not in (None, digest_of(asked.command)):
        raise Stale("the call has changed since it was shown: read it again")
    words = list(reply.first_words)
    if words and not (asked.runs_command and starts_with(asked.command, words)):
        raise UsageError("those are not the first words of a plain command that waits")


def may_yet_be_covered(stored: StoredRun) -> bool:
    """Whether an approval for the rest of the run is on its way. A later denial can't beat it."""
    is_on_its_way = False
    for event in stored.events():
        if isinstance(event, events.RunQueued) and event.answer:
            is_on_its_way = event.answer.always
        elif isinstance(event, events.ActionStarted):
            is_on_its_way = False
    return is_on_its_way


def has_lapsed(stored: StoredRun, early: EarlyAnswer) -> bool:
    """An answer doesn't outlast an ending, so a run that was cancelled asks again."""
    return any(
        isinstance(event, events.RunFinished) and not event.scope and event.status != "paused"
        for _, event in stored.numbered_events(early.after_event)
    )


def reply_of(early: EarlyAnswer) -> Reply:
    return Reply(only_answers=True, **early.model_dump(exclude={"by", "server", "after_event"}))


def describe_fate(stored: StoredRun, call: str) -> str:
    """Says in a few words why a call no longer waits."""
    answered: tuple[bool | None, str | None] | None = None
    early = read_answers(stored).get(call)
    if early and not has_lapsed(stored, early):
        answered = early.approve, early.by
    for event in stored.events():
        match event:
            case events.RunQueued(answer=events.Answer() as queued) if queued.question.key == call:
                answered = queued.approved, queued.by
            case events.ApprovalAnswered() if event.key == call:
                answered = event.approved, event.by
            case events.QuestionAnswered() if event.key == call:
                answered = None, event.by
    if answered:
        approve, by = answered
        return _verb_for(approve).capitalize() + (f" by {by}" if by else " elsewhere")
    status = stored.summary().status
    return "No longer waits" if status in ("paused", *UNDER_WAY) else f"The run is {status}"


def _verb_for(approve: bool | None) -> str:
    return {True: "approved", False: "denied", None: "answered"}[approve]
