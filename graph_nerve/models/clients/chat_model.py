"""Any LangChain chat model as a client."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.messages.ai import add_ai_message_chunks
from langchain_core.runnables import Runnable, RunnableConfig, ensure_config
from langgraph.constants import TAG_NOSTREAM

from graph_nerve.core.events import DeltaSource
from graph_nerve.models.faults import ProviderFault
from graph_nerve.models.model import REQUEST_KEY, REQUEST_NUMBER, ChatRequest
from graph_nerve.models.replies import parse_calls


@dataclass(frozen=True)
class ChatModel:
    """The client of a LangChain chat model."""

    chat: BaseChatModel
    keywords: Callable[[ChatRequest], dict[str, Any]]
    """Turns a request's schema, options and cache key into this model's keyword arguments."""

    def __call__(self, request: ChatRequest) -> AIMessage:
        bound = self._bind_tools(request)
        place = {REQUEST_NUMBER: request.number, REQUEST_KEY: request.key}
        config = RunnableConfig(metadata={**ensure_config().get("metadata", {}), **place})
        if not request.is_public:
            config["tags"] = [TAG_NOSTREAM]
        keywords = self.keywords(request)
        if not request.on_delta:
            return bound.invoke(request.messages, config, **keywords)
        return _join_stream(bound.stream(request.messages, config, **keywords), request.on_delta)

    def _bind_tools(self, request: ChatRequest) -> Runnable[Any, AIMessage]:
        if not request.tools:
            return self.chat
        forced: dict[str, Any] = {"tool_choice": "required"} if request.must_call else {}
        try:
            return self.chat.bind_tools(request.tools, **forced)
        except NotImplementedError:
            cure = "the model has no tool calls: use --call-format xml"
            raise ProviderFault("no_tools", f"{type(self.chat).__name__}: {cure}") from None


def _join_stream(
    stream: Iterator[AIMessage], on_delta: Callable[[DeltaSource, str], None]
) -> AIMessage:
    chunks = []
    for chunk in stream:
        for source, text in _pieces(chunk):
            on_delta(source, text)
        if not isinstance(chunk, AIMessageChunk):  # The model can't stream.
            return chunk
        chunks.append(chunk)
    whole = add_ai_message_chunks(*chunks)
    has_finish_reason = any("reason" in key for key in whole.response_metadata)
    if not (whole.usage_metadata or has_finish_reason):
        raise ValueError("the reply ended early")
    kept = {"id", "content", "additional_kwargs", "response_metadata", "usage_metadata"}
    return AIMessage(**whole.model_dump(include=kept), **parse_calls(whole.tool_call_chunks))


def _pieces(chunk: AIMessage) -> Iterator[tuple[DeltaSource, str]]:
    for block in chunk.content_blocks:
        if block["type"] == "reasoning":
            yield "reasoning", block.get("reasoning", "")
    yield "reply", chunk.text
    for call in getattr(chunk, "tool_call_chunks", ()):
        yield "call", call["args"] or ""
