"""Answering a stored run's interrupts: requests for approval, and the model's questions."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from graph_nerve.core import events
from graph_nerve.core.errors import Halt
from graph_nerve.core.events import Answer
from graph_nerve.core.outcome import Verdict
from graph_nerve.core.values import cut_to_limit
from graph_nerve.runner.options import Options
from graph_nerve.runtime.context import RunContext
from graph_nerve.store.stored_run import StoredRun


@dataclass
class Responder:
    """Answers from what is stored or was passed in, else by asking the caller, else pauses."""

    stored: StoredRun
    run: RunContext
    options: Options
    given: Answer | None
    """The answer to the approval that the run was paused on."""

    def respond(self, interrupt: dict[str, Any]) -> object:
        """Returns what the graph resumes with. Raises `Halt` if nobody can answer now."""
        if "question" in interrupt:
            return self._answer(events.QuestionAsked(**interrupt))
        request = events.ApprovalRequested(**interrupt)
        if self.run.config.queue:  # The answer may reach another worker, with other paths.
            for name, path in self.run.variables.machine.items():
                request.command = request.command.replace(path, f"${name}")
        verdict = self._decide(request)
        answer = events.ApprovalAnswered(name=request.name, **verdict.model_dump(), **request.place)
        return self.run.emit(answer).model_dump(include={"approved", "reason"})

    def _answer(self, asked: events.QuestionAsked) -> str:
        for event in self.stored.events():
            if isinstance(event, events.QuestionAnswered) and event.key == asked.key:
                return event.text
        question = self.run.emit(asked).question
        answer = self.options.ask_user(question) if self.options.ask_user else None
        if answer is None:
            raise Halt("paused", f"waiting for an answer to: {question}")
        text = self.run.mask.widen_cuts(cut_to_limit(str(answer)))
        return self.run.emit(events.QuestionAnswered(text=text, **asked.place)).text

    def _decide(self, request: events.ApprovalRequested) -> Verdict:
        given, self.given = self.given, None
        if given and (approved := given.decision_for(request)) is not None:
            return Verdict(approved=approved)
        self.run.emit(request)
        if _identity(request) in self._standing_approvals:
            return Verdict(approved=True)
        if not self.options.ask:
            raise Halt("paused", f"waiting for approval of: {request.command}")
        verdict = Verdict.of(self.options.ask(request))
        if verdict.always:
            self._standing_approvals.add(_identity(request))
        return verdict

    @cached_property
    def _standing_approvals(self) -> set[tuple[str, ...]]:
        """Returns the calls approved for the rest of the run. A fork inherits none of them."""
        approved: set[tuple[str, ...]] = set()
        asked: tuple[str, ...] = ()
        for event in self.stored.events():
            match event:
                case events.ApprovalRequested():
                    asked = _identity(event)
                case events.ApprovalAnswered(always=True):
                    approved.add(asked)
                case events.RunResumed(forked_from=str()):
                    approved.clear()
        return approved


def _identity(request: events.ApprovalRequested) -> tuple[str, ...]:
    """Identifies a call to approve. Its scope counts: a command can differ by tasklet folder."""
    return *request.scope, request.name, request.command
