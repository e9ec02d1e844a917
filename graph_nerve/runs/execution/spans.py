"""A reader of a run's events that makes spans, by OpenTelemetry's GenAI conventions 0.1."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from graph_nerve.core import events
from graph_nerve.core.errors import UsageError
from graph_nerve.core.requests import RequestHistory
from graph_nerve.core.text import as_text
from graph_nerve.machine.tracer import captures_content
from graph_nerve.models.generators import parse_generator
from graph_nerve.spec.workflow import Runnable

_PROVIDERS = {
    "azure": "azure.ai.openai",
    "claude": "anthropic",
    "gemini": "gcp.gemini",
    "google": "gcp.gemini",
    "http": "openai",
    "https": "openai",
    "mistral": "mistral_ai",
    "xai": "x_ai",
}
_ROOT = ""


class _Open(NamedTuple):
    """A span that has not ended."""

    span: Span
    branch: str


class SpanWriter:
    """Writes a run's events as spans."""

    def __init__(
        self, tracer: Tracer, definition: Runnable, history: Callable[[], Iterable[events.Event]]
    ) -> None:
        self._tracer, self._definition, self._history = tracer, definition, history
        self._open: dict[str, _Open] = {}
        """The spans that have not ended, by the key of their events."""
        self._requests = RequestHistory() if captures_content() else None
        self._call_ids: dict[str, str] = {}
        """The id that the model knows a call by, for each key."""

    def __call__(self, event: events.Event) -> None:
        match event:
            case events.RunStarted(scope=[]) | events.RunResumed():
                self._start_run(event)
            case events.RunStarted() | events.ActionStarted():
                self._start_part(event)
            case events.ModelAsked():
                self._start_request(event)
            case events.ModelReplied():
                self._end_request(event)
            case events.ActionFinished() if event.name:
                if event.key not in self._open:  # It was invalid or denied.
                    self._start_part(events.ActionStarted(name=event.name, args={}, **event.place))
                result = self._content("gen_ai.tool.call.result", event.content)
                self._end(event.key, event.error, result if "." in event.key else {})
            case events.RunFinished():
                error = None if event.status in ("complete", "paused") else event.status
                for key in [*self._open][:0:-1] if not event.scope else ():
                    self._end(key, error, {"graph_nerve.status": event.status})
                self._end(event.key, error, {"graph_nerve.status": event.status})
            case events.ApprovalRequested() | events.ApprovalAnswered() | events.QuestionAsked():
                if parent := self._find_parent(event):
                    parent.add_event(f"graph_nerve.{event.type}", {"graph_nerve.key": event.key})

    def close(self) -> None:
        for key in reversed([*self._open]):
            self._end(key, "interrupted", {})

    def _start_run(self, event: events.RunStarted | events.RunResumed) -> None:
        operation = "invoke_workflow" if self._definition.kind == "workflow" else "invoke_agent"
        name = self._definition.name
        facts = {"gen_ai.agent.name": name}
        if self._definition.kind == "workflow":
            facts["gen_ai.workflow.name"] = name
        self._start(_ROOT, event, operation, name, facts)
        under_way: dict[str, events.RunStarted | events.ActionStarted] = {}
        for earlier in self._history() if isinstance(event, events.RunResumed) else ():
            if isinstance(earlier, events.RunStarted | events.ActionStarted) and earlier.key:
                under_way[earlier.key] = earlier
            elif isinstance(earlier, events.RunFinished | events.ActionFinished):
                under_way.pop(earlier.key, None)
            elif isinstance(earlier, events.ModelReplied):
                self._note_calls(earlier)
        for earlier in under_way.values():  # A resumed run doesn't announce these again.
            self._start_part(earlier)

    def _note_calls(self, event: events.ModelReplied) -> None:
        self._call_ids |= {call["key"]: call["id"] for call in event.calls if "id" in call}

    def _start_part(self, event: events.RunStarted | events.ActionStarted) -> None:
        facts: dict[str, Any] = {"graph_nerve.key": event.key}
        if isinstance(event, events.RunStarted):
            facts["gen_ai.agent.name"] = event.tasklet
            self._start(event.key, event, "invoke_agent", event.tasklet, facts)
        elif "." not in event.key:
            stage = event.name.partition("@")[0].partition("[")[0]
            self._start(event.key, event, "item" if "[" in event.key else "stage", stage, facts)
        else:
            facts |= {"gen_ai.tool.name": event.name, "gen_ai.tool.type": "function"}
            # A chain's later links and an evaluator are not the model's calls.
            facts["gen_ai.tool.call.id"] = self._call_ids.get(event.key, event.key)
            facts |= self._content("gen_ai.tool.call.arguments", event.args)
            self._start(event.key, event, "execute_tool", event.name, facts)

    def _start_request(self, event: events.ModelAsked) -> None:
        self._end(f"request {event.branch}", "refused", {})  # One that got no reply.
        provider, model = event.generator.partition("://")[0], event.generator
        with suppress(UsageError):  # A chat model object has only its class's name.
            model = parse_generator(event.generator).model
        facts = {
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model,
        }
        if self._requests:
            request = self._requests.add(event)
            said = [_to_input(message) for message in request.messages]
            tools = [{"type": "function", **tool["function"]} for tool in request.tools]
            facts |= self._content("gen_ai.tool.definitions", tools) if tools else {}
            facts |= self._content("gen_ai.input.messages", said)
            facts |= self._content("gen_ai.system_instructions", _text_parts(request.system))
        self._start(f"request {event.branch}", event, "chat", model, facts)

    def _end_request(self, event: events.ModelReplied) -> None:
        self._note_calls(event)
        reply, calls = (
            _message("assistant", event.text),
            [one for one in event.calls if one["name"]],
        )
        reply["parts"] += [
            {"type": "tool_call", "id": one["id"], "name": one["name"], "arguments": one["args"]}
            for one in calls
        ]
        ending = "tool_call" if calls else "stop"
        reply["finish_reason"] = "length" if event.record.get("is_cut_off") else ending
        facts = {
            "gen_ai.response.finish_reasons": [reply["finish_reason"]],
            "gen_ai.usage.input_tokens": event.usage.input_tokens,
            "gen_ai.usage.output_tokens": event.usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": event.usage.cached_tokens,
            **self._content("gen_ai.output.messages", [reply]),
        }
        self._end(f"request {event.branch}", None if event.key else "unusable", facts)

    def _content(self, name: str, value: object) -> dict[str, str]:
        return {name: as_text(value)} if self._requests else {}

    def _find_parent(self, event: events.Event) -> Span | None:
        """Returns the open span with the longest key that encloses the event."""
        key = event.key
        if not key:  # A request. In a branch one thing happens at a time, so it is the latest.
            inside = (one for one in reversed(self._open.values()) if one.branch == event.branch)
            return next((one.span for one in inside), None)
        ends = [n + 1 for n, mark in enumerate(key[:-1]) if mark == "/"]
        ends += [n for n, mark in enumerate(key) if mark in "/["]
        outer = (key[:end] for end in sorted([0, *ends], reverse=True))
        return next((self._open[one].span for one in outer if one in self._open), None)

    def _start(
        self, key: str, event: events.Event, operation: str, subject: str, facts: dict[str, Any]
    ) -> None:
        parent = None if key == _ROOT else self._find_parent(event)
        facts["gen_ai.conversation.id"] = event.run_id
        if operation not in ("stage", "item"):
            facts["gen_ai.operation.name"] = operation
        span = self._tracer.start_span(
            f"{operation} {subject}",
            set_span_in_context(parent) if parent else None,
            SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            facts,
        )
        self._open[key] = _Open(span, event.branch)

    def _end(self, key: str, error: str | None, facts: dict[str, Any]) -> None:
        if found := self._open.pop(key, None):
            found.span.set_attributes(facts | ({"error.type": error} if error else {}))
            if error:
                found.span.set_status(StatusCode.ERROR)
            found.span.end()


def _to_input(message: dict[str, str]) -> dict[str, Any]:
    """Splits a recorded message into parts. Its calls are its last lines, as `NAME JSON`."""
    role, content, ids = message["role"], message["content"], message.get("call_ids")
    if not ids:
        return _message(role, content)
    if role == "tool":
        result = {"type": "tool_call_response", "id": ids, "response": content}
        return {"role": role, "parts": [result]}
    text, *lines = f"\n{content}".rsplit("\n", ids.count("\n") + 1)
    whole = _message(role, text[1:])
    for identity, line in zip(ids.split("\n"), lines, strict=False):
        name, _, arguments = line.partition(" ")
        call = {"type": "tool_call", "id": identity, "name": name, "arguments": arguments}
        with suppress(ValueError):  # A masked number is no JSON.
            call["arguments"] = json.loads(arguments)
        whole["parts"].append(call)
    return whole


def _text_parts(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "content": text}] if text else []


def _message(role: str, text: str) -> dict[str, Any]:
    return {"role": role, "parts": _text_parts(text)}
