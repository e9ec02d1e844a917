"""A reader of a run's events that makes spans, by OpenTelemetry's GenAI conventions 0.1."""

import json
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from opentelemetry.trace import Span, SpanKind, StatusCode, Tracer, set_span_in_context

from graph_nerve.core import events
from graph_nerve.core.errors import UsageError
from graph_nerve.core.keys import CallKey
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
                self._end_action(event)
            case events.RunFinished():
                self._end_run(event)
            case events.ApprovalRequested() | events.ApprovalAnswered() | events.QuestionAsked():
                if parent := self._find_parent(event):
                    parent.add_event(f"graph_nerve.{event.type}", {"graph_nerve.key": event.key})

    def close(self) -> None:
        for key in reversed([*self._open]):
            self._end(key, "interrupted", {})

    def _start_run(self, event: events.RunStarted | events.RunResumed) -> None:
        operation = "invoke_workflow" if self._definition.kind == "workflow" else "invoke_agent"
        name = self._definition.name
        attributes = {"gen_ai.agent.name": name}
        if self._definition.kind == "workflow":
            attributes["gen_ai.workflow.name"] = name
        self._start(_ROOT, event, operation, name, attributes)
        if isinstance(event, events.RunResumed):
            self._start_unfinished_parts()

    def _start_unfinished_parts(self) -> None:
        """Opens spans for what was under way at the stop, as a resumed run won't announce it."""
        under_way: dict[str, events.RunStarted | events.ActionStarted] = {}
        for earlier in self._history():
            if isinstance(earlier, events.RunStarted | events.ActionStarted) and earlier.key:
                under_way[earlier.key] = earlier
            elif isinstance(earlier, events.RunFinished | events.ActionFinished):
                under_way.pop(earlier.key, None)
            elif isinstance(earlier, events.ModelReplied):
                self._note_calls(earlier)
        for earlier in under_way.values():
            self._start_part(earlier)

    def _end_action(self, event: events.ActionFinished) -> None:
        if event.key not in self._open:  # It was invalid or denied, so it never started.
            self._start_part(events.ActionStarted(name=event.name, args={}, **event.place))
        attributes = {}
        if CallKey(event.key).is_call:
            attributes = self._content("gen_ai.tool.call.result", event.content)
        self._end(event.key, event.error, attributes)

    def _end_run(self, event: events.RunFinished) -> None:
        """Ends an agent's span. The end of the whole run ends every span, the innermost first."""
        error = None if event.status in ("complete", "paused") else event.status
        keys = [event.key] if event.scope else list(reversed(self._open))
        for key in keys:
            self._end(key, error, {"graph_nerve.status": event.status})

    def _note_calls(self, event: events.ModelReplied) -> None:
        self._call_ids |= {call["key"]: call["id"] for call in event.calls if "id" in call}

    def _start_part(self, event: events.RunStarted | events.ActionStarted) -> None:
        attributes: dict[str, Any] = {"graph_nerve.key": event.key}
        if isinstance(event, events.RunStarted):
            attributes["gen_ai.agent.name"] = event.tasklet
            self._start(event.key, event, "invoke_agent", event.tasklet, attributes)
        elif not CallKey(event.key).is_call:
            stage = event.name.partition("@")[0].partition("[")[0]
            operation = "stage" if CallKey(event.key).item_number is None else "item"
            self._start(event.key, event, operation, stage, attributes)
        else:
            attributes |= {"gen_ai.tool.name": event.name, "gen_ai.tool.type": "function"}
            # A chain's later links and an evaluator are not the model's calls.
            attributes["gen_ai.tool.call.id"] = self._call_ids.get(event.key, event.key)
            attributes |= self._content("gen_ai.tool.call.arguments", event.args)
            self._start(event.key, event, "execute_tool", event.name, attributes)

    def _start_request(self, event: events.ModelAsked) -> None:
        self._end(f"request {event.branch}", "refused", {})  # One that got no reply.
        provider, model = event.generator.partition("://")[0], event.generator
        with suppress(UsageError):  # A chat model object has only its class's name.
            model = parse_generator(event.generator).model
        attributes = {
            "gen_ai.provider.name": _PROVIDERS.get(provider, provider),
            "gen_ai.request.model": model,
        }
        if self._requests:
            request = self._requests.add(event)
            messages = [_to_input(message) for message in request.messages]
            tools = [{"type": "function", **tool["function"]} for tool in request.tools]
            attributes |= self._content("gen_ai.tool.definitions", tools) if tools else {}
            attributes |= self._content("gen_ai.input.messages", messages)
            attributes |= self._content("gen_ai.system_instructions", _text_parts(request.system))
        self._start(f"request {event.branch}", event, "chat", model, attributes)

    def _end_request(self, event: events.ModelReplied) -> None:
        self._note_calls(event)
        reply = _message("assistant", event.text)
        calls = [call for call in event.calls if call["name"]]
        reply["parts"] += [
            {"type": "tool_call", "id": call["id"], "name": call["name"], "arguments": call["args"]}
            for call in calls
        ]
        ending = "tool_call" if calls else "stop"
        reply["finish_reason"] = "length" if event.record.get("is_cut_off") else ending
        attributes = {
            "gen_ai.response.finish_reasons": [reply["finish_reason"]],
            "gen_ai.usage.input_tokens": event.usage.input_tokens,
            "gen_ai.usage.output_tokens": event.usage.output_tokens,
            "gen_ai.usage.cache_read.input_tokens": event.usage.cached_tokens,
            **self._content("gen_ai.output.messages", [reply]),
        }
        self._end(f"request {event.branch}", None if event.key else "unusable", attributes)

    def _content(self, name: str, value: object) -> dict[str, str]:
        return {name: as_text(value)} if self._requests else {}

    def _find_parent(self, event: events.Event) -> Span | None:
        """Returns the innermost open span around the event."""
        if not event.key:  # A request. A branch does one thing at a time, so take its latest span.
            for opened in reversed(self._open.values()):
                if opened.branch == event.branch:
                    return opened.span
            return None
        for key in _enclosing_keys(event.key):
            if key in self._open:
                return self._open[key].span
        return None

    def _start(
        self,
        key: str,
        event: events.Event,
        operation: str,
        subject: str,
        attributes: dict[str, Any],
    ) -> None:
        parent = None if key == _ROOT else self._find_parent(event)
        attributes["gen_ai.conversation.id"] = event.run_id
        if operation not in ("stage", "item"):
            attributes["gen_ai.operation.name"] = operation
        span = self._tracer.start_span(
            f"{operation} {subject}",
            set_span_in_context(parent) if parent else None,
            SpanKind.CLIENT if operation == "chat" else SpanKind.INTERNAL,
            attributes,
        )
        self._open[key] = _Open(span, event.branch)

    def _end(self, key: str, error: str | None, attributes: dict[str, Any]) -> None:
        if found := self._open.pop(key, None):
            found.span.set_attributes(attributes | ({"error.type": error} if error else {}))
            if error:
                found.span.set_status(StatusCode.ERROR)
            found.span.end()


def _enclosing_keys(key: str) -> list[str]:
    """Returns the keys around `key`, innermost first: for `2[5]/1.2`, `2[5]/`, `2[5]`, `2`, ``."""
    after_slash = [index + 1 for index, mark in enumerate(key[:-1]) if mark == "/"]
    before_mark = [index for index, mark in enumerate(key) if mark in "/["]
    return [key[:end] for end in sorted([0, *after_slash, *before_mark], reverse=True)]


def _to_input(message: dict[str, str]) -> dict[str, Any]:
    """Splits a recorded message into parts. Its calls are its last lines, as `NAME JSON`."""
    role, content, ids = message["role"], message["content"], message.get("call_ids")
    if not ids:
        return _message(role, content)
    if role == "tool":
        result = {"type": "tool_call_response", "id": ids, "response": content}
        return {"role": role, "parts": [result]}
    text, *lines = f"\n{content}".rsplit("\n", ids.count("\n") + 1)
    parsed = _message(role, text[1:])
    for identity, line in zip(ids.split("\n"), lines, strict=False):
        name, _, arguments = line.partition(" ")
        call = {"type": "tool_call", "id": identity, "name": name, "arguments": arguments}
        with suppress(ValueError):  # A masked number is no JSON.
            call["arguments"] = json.loads(arguments)
        parsed["parts"].append(call)
    return parsed


def _text_parts(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "content": text}] if text else []


def _message(role: str, text: str) -> dict[str, Any]:
    return {"role": role, "parts": _text_parts(text)}
