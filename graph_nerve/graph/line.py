"""The line to the model during one step: sends requests, retries them and counts their cost."""

import time
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage

from graph_nerve.core.errors import Halt
from graph_nerve.core.events import ModelAsked, Notice
from graph_nerve.core.text import as_text, count_tokens
from graph_nerve.core.usage import Usage
from graph_nerve.graph.session import Scope, Session
from graph_nerve.models.faults import classify
from graph_nerve.models.model import ChatRequest, Model
from graph_nerve.models.retry import with_retries
from graph_nerve.prompting import window
from graph_nerve.tools.pictures import data_url

_MOST_PICTURES = 3


class Line:
    def __init__(
        self, session: Session, model: Model, step: int, spent: Usage, scope: Scope
    ) -> None:
        """`spent` is what the whole run had spent before."""
        self.model = model
        self.call_format = "text"
        self.pictures: list[str] = []
        self._session, self._step, self._spent = session, step, spent
        self._scope = scope
        self._started = time.monotonic()
        self._input_tokens = self._output_tokens = self._requests = 0

    def usage(self, **counts: int) -> Usage:
        return Usage(
            input_tokens=self._input_tokens,
            output_tokens=self._output_tokens,
            seconds=round(time.monotonic() - self._started, 4),
            requests={self.model.name: self._requests},
            **counts,
        )

    def notify(self, text: str, **facts: Any) -> None:
        place = self._scope.stamp(self._step)
        self._session.emit(Notice(text=self._session.mask(text), **facts, **place))

    def pause(self, seconds: float) -> None:
        self._session.stop.sleep(min(seconds, self._seconds_left()))

    def __call__(
        self,
        system: str,
        messages: Sequence[AnyMessage],
        *,
        tools: list[dict[str, Any]] | None = None,
        schema: dict[str, Any] | None = None,
        must_call: bool = False,
    ) -> AIMessage:
        session = self._session
        system = session.mask(system)
        if system and session.settings.user_only:
            system, messages = "", [HumanMessage(f"{system}\n\n{messages[0].text}"), *messages[1:]]
        self._announce(system, tools or [], schema or {}, messages)
        request: list[AnyMessage] = [SystemMessage(system), *messages] if system else [*messages]
        if self.pictures:
            request = self._with_pictures(request)
        number = self._spent.requests.get(self.model.name, 0)

        def attempt() -> AIMessage:
            limit = session.settings.request_timeout or self.model.request_timeout
            self._requests += 1
            try:
                return session.stop.within(
                    min(limit, self._seconds_left()),
                    lambda: self.model.send(ChatRequest(request, number, tools, schema, must_call)),
                )
            except TimeoutError as error:
                self._seconds_left()
                raise classify(error, self.model.name, self.model.generator) from None

        reply = with_retries(attempt, session.settings.retries, self.pause, self.notify)
        counted = reply.usage_metadata
        # Estimated if the server doesn't count, or a token budget would never be reached.
        self._input_tokens += counted["input_tokens"] if counted else window.size(request)
        self._output_tokens += counted["output_tokens"] if counted else count_tokens(_said(reply))
        return reply

    def _with_pictures(self, request: list[AnyMessage]) -> list[AnyMessage]:
        """The latest pictures go at the end, in a user turn: no provider refuses them there."""
        *earlier, last = request
        if last.type == "tool":
            earlier, last = [*request, AIMessage("Show me the pictures.")], HumanMessage("Here:")
        blocks: list[Any] = [{"type": "text", "text": last.text}]
        for name in self.pictures[-_MOST_PICTURES:]:
            url = data_url(name, self._session.record)
            blocks += [
                {"type": "text", "text": name},
                {"type": "image_url", "image_url": {"url": url}},
            ]
        return [*earlier, HumanMessage(blocks)]

    def _seconds_left(self) -> float:
        spent = Usage(seconds=self._spent.seconds + time.monotonic() - self._started)
        if reason := self._session.budget.exceeded(spent):
            raise Halt("limit", reason)
        return self._session.budget.seconds_left(spent)

    def _announce(
        self,
        system: str,
        tools: list[dict[str, Any]],
        schema: dict[str, Any],
        messages: Sequence[AnyMessage],
    ) -> None:
        session, place = self._session, "/".join(self._scope.names)
        old_system, old_tools, old_schema, old = session.last_requests.get(place, (*[None] * 3, []))
        if session.resumable:  # Else several threads of a server may share the session.
            session.last_requests[place] = system, tools, schema, messages
        pairs = enumerate(zip(old, messages, strict=False))
        differing = (i for i, (a, b) in pairs if a is not b and _said(a) != _said(b))
        kept = next(differing, min(len(old), len(messages)))
        roles = {"human": "user", "ai": "assistant"}
        session.emit(
            ModelAsked(
                generator=self.model.name,
                call_format=self.call_format,
                system=None if system == old_system else system,
                tools=None if tools == old_tools else tools,
                reply_schema=None if schema == old_schema else schema,
                kept=kept,
                added=[
                    {"role": roles.get(m.type, m.type), "content": session.mask(_said(m))}
                    for m in messages[kept:]
                ],
                **self._scope.stamp(self._step),
            )
        )


def _said(message: AnyMessage) -> str:
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    lines = [message.text, *(f"{call['name']} {as_text(call['args'])}" for call in calls)]
    return "\n".join(filter(None, lines))
