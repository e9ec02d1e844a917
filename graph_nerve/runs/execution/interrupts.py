"""Answering a running graph's interrupts: requests for approval, and the model's questions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langgraph.types import Interrupt

from graph_nerve.context.run import RunContext
from graph_nerve.core import events
from graph_nerve.core.allow import starts_with
from graph_nerve.core.errors import Halt
from graph_nerve.core.events import Answer
from graph_nerve.core.keys import CallKey
from graph_nerve.core.outcome import Verdict
from graph_nerve.core.run import RunSummary, apply_event
from graph_nerve.core.values import cut_to_limit
from graph_nerve.runs.options import Options


class Denials:
    """The denied calls that have no outcome yet. A denial holds even if its command changes."""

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

    def enforce(
        self, run: RunContext, so_far: RunSummary, new_answer: events.Answer | None
    ) -> None:
        """Records the new denials, and hands all to the graph, which may never ask about them."""
        if new_answer and not new_answer.approved:
            self._queued[new_answer.question.key] = new_answer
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


class StandingApprovals:
    """The approvals that a person has given for the rest of a run. A fork inherits none."""

    def __init__(self) -> None:
        self._approved: list[tuple[events.ApprovalRequested, events.ApprovalAnswered]] = []
        self._asked: dict[str, events.ApprovalRequested] = {}

    def read(self, event: events.Event) -> None:
        match event:
            case events.ApprovalRequested():
                self._asked[event.key] = event
            case events.ApprovalAnswered():
                if request := self._asked.pop(event.key, None):
                    self.add(request, event)
            case events.RunResumed(forked_from=str()):
                self._approved.clear()

    def add(self, request: events.ApprovalRequested, answer: events.ApprovalAnswered) -> None:
        if answer.approved and answer.always:
            self._approved.append((request, answer))

    def find(self, request: events.ApprovalRequested) -> events.ApprovalAnswered | None:
        for earlier_request, answer in self._approved:
            if _covers(earlier_request, answer, request):
                return answer
        return None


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


@dataclass
class Responder:
    """Answers from what is stored or was passed in, else by asking the caller, else pauses."""

    run: RunContext
    options: Options
    unused_answer: Answer | None
    """The answer to an approval that the run was paused on."""
    so_far: RunSummary
    """The run as it stood before, with the approvals that wait kept up to date."""
    standing: StandingApprovals

    def respond(self, interrupts: Sequence[Interrupt]) -> None:
        """Gets the answers that can be had now, for the graph to find. Raises `Halt` if none."""
        open_question = None
        has_answer = False
        payloads = [interrupt.value for interrupt in interrupts]
        for payload in sorted(payloads, key=lambda payload: CallKey(payload["key"]).order):
            if "question" not in payload:
                verdict = self._approve(payload, is_alone=len(interrupts) == 1)
                has_answer |= bool(verdict)
            elif open_question is None:  # Only one is open, so that `resume -P` needs no key.
                open_question = self._ask(events.QuestionAsked(**payload))
                has_answer |= open_question is None
        if has_answer:
            return
        if open_question:
            raise Halt("paused", f"waiting for an answer to: {open_question}")
        raise Halt("paused", f"waiting for approval of: {self.so_far.approvals[0].command}")

    def _ask(self, asked: events.QuestionAsked) -> str | None:
        """Stores the answer to a question. Returns the question if it stays open."""
        question = self.run.emit(asked).question
        if not self.options.ask_user:
            return question
        answer = self.options.call_back(self.options.ask_user, question, may_stop=True)
        if answer is None:
            return question
        text = self.run.mask.widen_cuts(cut_to_limit(str(answer)))
        self.run.emit(events.QuestionAnswered(text=text, **asked.place), flush=True)
        return None

    def _approve(self, interrupt: dict[str, Any], *, is_alone: bool) -> Verdict | None:
        request = events.ApprovalRequested(**interrupt)
        request.edits_in = self.run.mask(request.edits_in)  # Stored answers are masked too.
        if self.run.config.queue:  # The answer may reach another worker, with other paths.
            for name, path in self.run.variables.machine.items():
                request.command = request.command.replace(path, f"${name}")
        decided = self._decide(request, is_alone=is_alone)
        if decided is None:
            return None
        verdict, is_earlier = decided
        fields: dict[str, Any] = verdict.model_dump() | {"earlier": is_earlier, **request.place}
        answer = self.run.emit(events.ApprovalAnswered(name=request.name, **fields))
        apply_event(self.so_far, answer)
        if answer.always:
            self.standing.add(request, answer)
        verdict = verdict.model_copy(update={"reason": answer.reason})
        if verdict.approved:
            self.run.verdicts[request.key, interrupt["command"]] = verdict
        else:
            self.run.denials[request.key] = verdict
        return verdict

    def _decide(
        self, request: events.ApprovalRequested, *, is_alone: bool
    ) -> tuple[Verdict, bool] | None:
        """Returns the verdict, if there is one now, and whether an earlier answer gave it."""
        answer = self.unused_answer
        if answer and answer.question.key == request.key:
            self.unused_answer = None
            approved = answer.decision_for(request)
            if approved and answer.always:
                edits_in = None if answer.first_words else request.edits_in
                cover = answer.model_dump(include={"always", "first_words", "by"})
                return Verdict(approved=True, edits_in=edits_in, **cover), False
            if approved is not None:
                return Verdict(approved=approved, by=answer.by, reason=answer.reason), False
        known = ((waiting.key, waiting.command) for waiting in self.so_far.approvals)
        # When many calls wait, don't store each one's request again at every resume.
        if is_alone or self.options.ask or (request.key, request.command) not in known:
            apply_event(self.so_far, self.run.emit(request))
        if earlier := self.standing.find(request):
            cover = earlier.model_dump(include={"edits_in", "first_words", "by"})
            return Verdict(approved=True, **cover), True
        if not self.options.ask:
            return None
        verdict = Verdict.of(self.options.call_back(self.options.ask, request, may_stop=True))
        return verdict.model_copy(update={"by": verdict.by or self.options.approver}), False
