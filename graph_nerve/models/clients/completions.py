"""OpenAI's chat completions, which most vendors speak.

LangChain's client drops every field that OpenAI itself doesn't send, and those hold the reasoning
and the signatures that the other vendors need back. OpenAI's SDK isn't used either, since
importing it would take a third of a run's start-up.
"""

import json
import os
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import httpx2
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolMessage
from langchain_core.messages.ai import UsageMetadata
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, LLMResult
from langchain_core.runnables.config import (
    RunnableConfig,
    ensure_config,
    get_callback_manager_for_config,
)
from langgraph.constants import TAG_NOSTREAM
from pydantic_core import to_json

from graph_nerve.core.events import DeltaSource
from graph_nerve.core.text import as_text
from graph_nerve.machine.network import make_transport
from graph_nerve.machine.tracer import is_traced
from graph_nerve.models.clients.deltas import join
from graph_nerve.models.headers import header_hook
from graph_nerve.models.history import ORIGIN
from graph_nerve.models.model import ChatRequest
from graph_nerve.models.prices import billed_cost
from graph_nerve.models.providers import Generator, Provider
from graph_nerve.models.replies import parse_arguments, parse_calls

_OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class ServerError(Exception):
    """An error that the server sent. It has the attributes that the vendors' SDKs give theirs."""

    def __init__(self, body: Any, response: httpx2.Response | None = None) -> None:
        """With no `response`, the error came inside a reply whose HTTP status was 200."""
        self.response = response
        self.body = body
        self.status_code: int | None = None
        if response:
            self.status_code = response.status_code
            if isinstance(body, dict):
                self.body = body.get("error", body)
            super().__init__(f"Error code: {response.status_code} - {body}")
        else:
            code = body.get("code") if isinstance(body, dict) else None
            if isinstance(code, int) and 400 <= code < 600:
                self.status_code = code
            super().__init__(as_text(body))


class Endpoint:
    """The address, key and connection pool of one server."""

    def __init__(self, generator: Generator, timeout: float, engine_key: str = "") -> None:
        """`engine_key` is that of the embedded engine, which no proxy may stand in front of."""
        key = engine_key or generator.key()
        provider = generator.provider
        headers = {"Authorization": f"Bearer {key}", "User-Agent": "graph-nerve"}
        headers |= {"Accept": "application/json", "Content-Type": "application/json"}
        if provider.key_header:
            headers[provider.key_header] = key
        if provider.price_id == "openai" and generator.is_vendors:
            for header, variable in _OPENAI_HEADERS.items():
                if os.environ.get(variable):
                    headers[header] = os.environ[variable]
        kind = httpx2.HTTPTransport
        self._http = httpx2.Client(
            base_url=generator.url,
            headers=headers,
            timeout=timeout,
            follow_redirects=True,
            event_hooks={"request": [header_hook(generator)]},
            transport=kind() if engine_key else make_transport(kind, generator.url),
        )
        weakref.finalize(self, self._http.close)

    @contextmanager
    def request(self, method: str, path: str, **parts: Any) -> Iterator[httpx2.Response]:
        """Yields the response before its body is read. Raises `ServerError` for an error status."""
        with self._http.stream(method, path, **parts) as response:
            if not response.is_success:
                response.read()
                body: Any = response.text.strip()
                with suppress(ValueError):
                    body = json.loads(body)
                raise ServerError(body, response)
            yield response

    def first_model(self) -> str:
        """Returns the name of a model, for a generator that gives none."""
        try:
            with self.request("GET", "models") as response:
                return str(json.loads(response.read())["data"][0]["id"])
        except Exception:
            return "default"  # A server with one model takes any name; others say what is wrong.


_STANDARD = {"role", "content", "tool_calls", "function_call", "annotations", "index"}
_CALL_FIELDS = "call_fields"
_ROLES = {"human": "user", "system": "system"}


@dataclass(frozen=True)
class Completions:
    """The client of an OpenAI-compatible server."""

    endpoint: Endpoint
    provider: Provider
    parameters: Mapping[str, Any]
    """The model's name and its settings, as fields of the body."""

    def __call__(self, request: ChatRequest) -> AIMessage:
        config = ensure_config()
        if is_traced(config):
            return self._ask_with_callbacks(request, config)
        return self._ask(request)

    def _ask_with_callbacks(self, request: ChatRequest, config: RunnableConfig) -> AIMessage:
        """Reports the request and its reply to LangChain's callbacks, as its own models do."""
        callbacks = get_callback_manager_for_config(config)
        callbacks.add_tags([] if request.is_public else [TAG_NOSTREAM], inherit=False)
        [run] = callbacks.on_chat_model_start(
            {"name": "Completions"}, [list(request.messages)], invocation_params=self.parameters
        )
        identity = f"lc_run--{run.run_id}"
        sent: list[str] = []

        def send(text: str, **fields: Any) -> None:
            sent.append(text)
            chunk = ChatGenerationChunk(message=AIMessageChunk(content=text, id=identity, **fields))
            run.on_llm_new_token(text, chunk=chunk)

        def on_delta(source: DeltaSource, text: str) -> None:
            if request.on_delta:
                request.on_delta(source, text)
            if source == "reply" and text:
                send(text)

        try:
            reply = self._ask(replace(request, on_delta=on_delta) if request.is_public else request)
        except Exception as error:
            run.on_llm_error(error)
            raise
        # Calls go out whole, as the servers number their pieces in many ways.
        calls = [call for call in reply.tool_calls if call["name"] not in request.endings]
        rest = {"tool_calls": calls, "usage_metadata": reply.usage_metadata}
        send("" if sent else reply.text, chunk_position="last", **rest)
        reply.id = identity
        run.on_llm_end(LLMResult(generations=[[ChatGeneration(message=reply)]]))
        return reply

    def _ask(self, request: ChatRequest) -> AIMessage:
        headers = {}
        if self.provider.cache_header:
            headers[self.provider.cache_header] = request.cache_key
        body = to_json(self._body(request))
        with self.endpoint.request(
            "POST", "chat/completions", content=body, headers=headers
        ) as response:
            if "event-stream" in response.headers.get("content-type", ""):
                return _read_reply(_join_stream(response, request.on_delta))
            return _read_reply(json.loads(response.read()))

    def _body(self, request: ChatRequest) -> dict[str, Any]:
        body = dict(self.parameters)
        if request.tools:
            body["tools"] = request.tools
            if request.must_call:
                body["tool_choice"] = "required"
        elif request.schema:
            named = {"name": "reply", "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        if request.on_delta:
            body["stream"] = True
            if self.provider.takes_stream_options:
                body["stream_options"] = {"include_usage": True}
        if self.provider.cache_field:
            body[self.provider.cache_field] = request.cache_key
        # Messages go last, so that a request's bytes only grow at their end.
        messages = [write_message(message, self.provider) for message in request.messages]
        return {**body, **request.options, "messages": messages}


def write_message(message: BaseMessage, provider: Provider) -> dict[str, Any]:
    if isinstance(message, ToolMessage):
        return {
            "role": "tool",
            "content": message.content,
            "tool_call_id": message.tool_call_id,
        }
    if not isinstance(message, AIMessage):
        return {"role": _ROLES[message.type], "content": message.content}
    fields = {**provider.reply_defaults, **message.additional_kwargs}
    call_fields = fields.pop(_CALL_FIELDS, [{}] * len(message.tool_calls))
    calls = []
    for call, extra in zip(message.tool_calls, call_fields, strict=True):
        arguments = as_text(call["args"])
        function = {"name": call["name"], "arguments": arguments}
        if ORIGIN not in message.response_metadata:
            extra = provider.foreign_call
        calls.append({"id": call["id"], "type": "function", "function": function, **extra})
    written = {"role": "assistant", "content": message.content or None, **fields}
    if calls:
        written["tool_calls"] = calls
    return written


def _join_stream(
    response: httpx2.Response, on_delta: Callable[[DeltaSource, str], None] | None
) -> dict[str, Any]:
    message: dict[str, Any] = {}
    reason = usage = tier = None
    for event in httpx2.EventSource(response):
        if event.data.strip() == "[DONE]":
            reason = reason or "stop"
            break
        chunk = json.loads(event.data or "{}")
        if error := _error_in(chunk):
            return {"error": error}
        usage = chunk.get("usage") or usage
        tier = chunk.get("service_tier") or tier
        for choice in (chunk.get("choices") or [])[:1]:
            delta = choice.get("delta") or {}
            for source, text in _pieces(delta):
                if on_delta and isinstance(text, str):
                    on_delta(source, text)
            join(message, delta)
            reason = choice.get("finish_reason") or reason
    if not reason:
        raise ValueError("the reply ended early")
    choice = {"message": message, "finish_reason": reason}
    return {"choices": [choice], "usage": usage, "service_tier": tier}


def _pieces(delta: dict[str, Any]) -> Iterator[tuple[DeltaSource, object]]:
    yield "reasoning", delta.get("reasoning_content") or delta.get("reasoning")
    content = delta.get("content")
    for block in content if isinstance(content, list) else [{"text": content}]:
        yield "reply", block.get("text")
    for call in delta.get("tool_calls") or ():
        yield "call", (call.get("function") or {}).get("arguments")


def _error_in(body: dict[str, Any]) -> Any:
    """Returns the error inside a reply or a chunk that came with status 200, if there is one."""
    choice = (body.get("choices") or [{}])[0]
    if choice.get("finish_reason") in ("error", "abort", "insufficient_system_resource"):
        return body.get("error") or choice.get("error") or f"it ended as {choice['finish_reason']}"
    return body.get("error") or (body if body.get("object") == "error" else None)


def _read_reply(body: dict[str, Any]) -> AIMessage:
    if error := _error_in(body):
        raise ServerError(error)
    choice = (body.get("choices") or [{}])[0]
    reason = choice.get("finish_reason")
    if choice.get("message") is None and not reason:
        raise ValueError(f"the reply has no message: {as_text(body)}")
    message = choice.get("message") or {}
    fields = {
        key: value
        for key, value in message.items()
        if key not in _STANDARD and value not in (None, [])
    }
    raw_calls = message.get("tool_calls") or []
    if any(map(_vendor_fields, raw_calls)):
        broken_last = sorted(raw_calls, key=_is_broken)  # The order that `parse_calls` gives them.
        fields[_CALL_FIELDS] = [_vendor_fields(call) for call in broken_last]
    usage = body.get("usage") or {}
    billing = {"cost": billed_cost(usage), "service_tier": body.get("service_tier")}
    return AIMessage(
        message.get("content") or "",
        additional_kwargs=fields,
        response_metadata={"finish_reason": reason, **billing},
        usage_metadata=_usage(usage),
        **parse_calls([_read_call(call) for call in raw_calls]),
    )


def _read_call(call: dict[str, Any]) -> dict[str, Any]:
    function = call.get("function") or {}
    return {"name": function.get("name"), "args": function.get("arguments"), "id": call.get("id")}


def _is_broken(call: dict[str, Any]) -> bool:
    return parse_arguments(_read_call(call)["args"]) is None


def _vendor_fields(call: dict[str, Any]) -> dict[str, Any]:
    """Returns what a vendor has added to a call and wants back, such as Gemini's signature."""
    standard = "id", "type", "function", "index"
    return {key: value for key, value in call.items() if key not in standard and value}


def _usage(usage: dict[str, Any]) -> UsageMetadata | None:
    read = usage.get("prompt_tokens")
    if not read:
        return None
    # Gemini and xAI count reasoning only in the total.
    written = max(usage.get("completion_tokens") or 0, (usage.get("total_tokens") or 0) - read)
    details = usage.get("prompt_tokens_details") or {}
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens") or 0
    return UsageMetadata(
        input_tokens=read,
        output_tokens=written,
        total_tokens=read + written,
        input_token_details={
            "cache_read": cached,
            "cache_creation": details.get("cache_write_tokens") or 0,
        },
    )
