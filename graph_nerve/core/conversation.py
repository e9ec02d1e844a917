"""The public `messages`: those that a user sends, and a checksum of those that the window has."""

import zlib
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from graph_nerve.core.events import Attachment

NOT_RUN = "Not run, because the user sent a new message."

Heard = tuple[str | None, int]
"""The id of a conversation's last message, and a checksum of all of them."""


def new_id() -> str:
    return str(uuid4())


def message_from_user(
    text: str, attachments: Sequence[Attachment], sent: float, *, steers: bool = False
) -> HumanMessage:
    """Returns the message that begins a turn, or that steers one."""
    facts = {"sent": sent, "attachments": [attachment.model_dump() for attachment in attachments]}
    if steers:
        facts["steers"] = True
    return HumanMessage(text, id=new_id(), response_metadata={"graph_nerve": facts})


def facts_of(message: AnyMessage) -> dict[str, Any]:
    """Returns what `message_from_user` noted. A caller's own message has none of it."""
    return dict(message.response_metadata.get("graph_nerve", {}))


def is_steering(message: AnyMessage) -> bool:
    return "steers" in facts_of(message)


def stopped_reply(text: str) -> AIMessage:
    """Returns a reply that was stopped midway, as the model is to remember it."""
    return AIMessage(f"{text.strip()}\n\n(I was stopped here.)", id=new_id())


def hear(messages: Sequence[AnyMessage], heard: Heard = (None, 0)) -> Heard:
    """Returns `heard` with these messages added."""
    for message in messages:
        facts = message.id, message.text, getattr(message, "tool_calls", None)
        heard = message.id, zlib.crc32(ascii(facts).encode(), heard[1])
    return heard
