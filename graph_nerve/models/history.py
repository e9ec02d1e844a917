"""Preparing history for a model: its own replies stay whole, and others' are simplified."""

import hashlib
import json
import zlib
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from graph_nerve.core.secrets import Mask
from graph_nerve.core.values import check_storable
from graph_nerve.models.replies import without_reasoning

ORIGIN, TOKENS = "origin", "tokens"
"""Keys of `response_metadata`: who wrote a reply, and its size with its reasoning."""
PREFIX = "prefix"
"""The key of a checksum of the request, for a reply whose thinking is bound to that request."""
_NOT_SENT_BACK = ("tool_calls", "parsed", "refusal")
_FILLER = "is_filler"
_PLACEHOLDER = "is_placeholder"


def filler(text: str) -> AIMessage:
    """Returns a reply that is there only because some servers want one before a user's message."""
    return AIMessage(text, response_metadata={_FILLER: True})


def is_filler(message: BaseMessage) -> bool:
    return _FILLER in message.response_metadata


def placeholder(text: str) -> AIMessage:
    """Returns a reply that stands for one the model never gave. Every server is sent it."""
    return AIMessage(text, response_metadata={_PLACEHOLDER: True})


def is_placeholder(message: BaseMessage) -> bool:
    """Checks for a reply that the model did not write, which a filler is too."""
    return _PLACEHOLDER in message.response_metadata or is_filler(message)


def keep_whole(reply: AIMessage, text: str, mask: Mask) -> dict[str, Any]:
    """Returns what a reply holds beside its `text` and calls, or nothing if it can't be stored."""
    fields = {
        key: value for key, value in reply.additional_kwargs.items() if key not in _NOT_SENT_BACK
    }
    written = [reply.content, fields]
    if check_storable(*written, reply.usage_metadata) or mask(written) != written:
        return {}
    wanted = ORIGIN, PREFIX, "model_provider", "output_version", "model_name", "finish_reason"
    facts = {key: value for key, value in reply.response_metadata.items() if key in wanted}
    if reply.usage_metadata and (fields or isinstance(reply.content, list)):
        facts[TOKENS] = reply.usage_metadata["output_tokens"]
    whole: dict[str, Any] = {"response_metadata": facts, "additional_kwargs": fields}
    if reply.content != text:
        whole["content"] = reply.content
    return whole


def adapt_history(
    messages: Sequence[BaseMessage], origin: str, bound_tools: list[dict[str, Any]] | None
) -> tuple[list[BaseMessage], int]:
    """Strips other models' replies to text and calls, with call ids that every vendor accepts.

    `bound_tools` are given if the model's thinking is bound to them and to all that precedes it.
    A reply whose prefix has changed is then stripped too. Returns the messages and their checksum.
    """
    adapted: list[BaseMessage] = []
    used_ids: set[str | None] = set()
    new_ids: dict[str | None, list[str]] = {}  # For the latest reply, whose ids may repeat.
    prefix = _RunningChecksum(bound_tools)
    for position, message in enumerate(messages):
        if isinstance(message, AIMessage):
            facts = message.response_metadata
            ids = [call["id"] for call in message.tool_calls]
            is_stale = PREFIX in facts and facts[PREFIX] != prefix.of(adapted)
            repeats_an_id = len(set(ids) - used_ids) < len(ids)
            new_ids = {}
            if facts.get(ORIGIN) != origin or is_stale or repeats_an_id:
                message, new_ids = _strip_reply(message, position)
            used_ids.update(call["id"] for call in message.tool_calls)
        elif isinstance(message, ToolMessage):
            if waiting := new_ids.get(message.tool_call_id):
                message = message.model_copy(update={"tool_call_id": waiting.pop(0)})
        elif message.type == "human" and adapted and adapted[-1].type == "human":
            message = _join(adapted.pop(), message)  # Some chat templates refuse two in a row.
        adapted.append(message)
    return adapted, prefix.of(adapted)


def _strip_reply(reply: AIMessage, position: int) -> tuple[AIMessage, dict[str | None, list[str]]]:
    """Returns the reply as text and calls alone, and the calls' new ids by their old ones."""
    calls = []
    new_ids: dict[str | None, list[str]] = {}
    for number, call in enumerate(reply.tool_calls):
        new_id = call_id(f"{position} {number} {call['id']}")
        new_ids.setdefault(call["id"], []).append(new_id)
        calls.append({**call, "id": new_id})
    text = without_reasoning(reply.text) if ORIGIN in reply.response_metadata else reply.text
    if not text and not calls:
        text = "(empty)"
    return AIMessage(text, tool_calls=calls), new_ids


class _RunningChecksum:
    """The checksum of the tools and a growing history. With no bound tools, it is a constant."""

    def __init__(self, bound_tools: list[dict[str, Any]] | None) -> None:
        self._is_bound = bound_tools is not None
        self._value = _checksum(bound_tools, 0)
        self._counted = 0

    def of(self, history: list[BaseMessage]) -> int:
        if self._is_bound:
            for message in history[self._counted :]:
                tool_calls = getattr(message, "tool_calls", ())
                calls = [(call["id"], call["name"], call["args"]) for call in tool_calls]
                self._value = _checksum([message.type, message.content, calls], self._value)
            self._counted = len(history)
        return self._value


def _checksum(value: object, start: int) -> int:
    return zlib.crc32(json.dumps(value, sort_keys=True, default=str).encode(), start)


def _join(first: BaseMessage, second: BaseMessage) -> HumanMessage:
    if isinstance(first.content, str) and isinstance(second.content, str):
        return HumanMessage(f"{first.content}\n\n{second.content}")
    return HumanMessage([*_blocks_of(first), *_blocks_of(second)])


def _blocks_of(message: BaseMessage) -> list[Any]:
    if isinstance(message.content, str):
        return [{"type": "text", "text": message.content}]
    return message.content


def call_id(seed: str) -> str:
    return hashlib.sha256(seed.encode()).hexdigest()[:9]  # Mistral takes only nine characters.
