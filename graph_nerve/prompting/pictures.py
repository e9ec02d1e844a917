"""Putting a run's latest pictures into a request."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from graph_nerve.system.run_log import RunLog, data_url

_MAX_PICTURES = 3


def pictures_in(messages: Sequence[BaseMessage]) -> list[str]:
    """Returns the pictures to show: the user's latest attachments, and the latest few others."""
    groups = [(one.type, one.additional_kwargs.get("pictures", [])) for one in messages]
    attached: list[str] = next(
        (names for kind, names in groups[::-1] if kind == "human" and names), []
    )
    others = [name for _, names in groups if names is not attached for name in names]
    return [*attached, *others[-_MAX_PICTURES:]]


def attach_pictures(
    messages: Sequence[BaseMessage], names: list[str], log: RunLog
) -> list[BaseMessage]:
    """Adds the pictures to a final user message, where no provider refuses them."""
    *earlier, last = messages
    if last.type == "tool":
        earlier, last = [*messages, AIMessage("Show me the pictures.")], HumanMessage("Here:")
    blocks: list[Any] = [{"type": "text", "text": last.text}]
    for name in names:
        blocks += [
            {"type": "text", "text": name},
            {"type": "image_url", "image_url": {"url": data_url(name, log)}},
        ]
    return [*earlier, HumanMessage(blocks)]


def note_omitted_pictures(messages: Sequence[BaseMessage], names: list[str]) -> list[BaseMessage]:
    """Adds a note to each result that had a picture, for a model that can't see pictures."""
    note = "[The picture was left out, because you can't see pictures.]"
    return [
        message.model_copy(update={"content": f"{message.text}\n{note}"})
        if message.type in ("tool", "human") and any(name in message.text for name in names)
        else message
        for message in messages
    ]
