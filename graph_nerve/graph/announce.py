"""Recording a request, as its difference from the one before."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage

from graph_nerve.core.events import ModelAsked
from graph_nerve.core.text import as_text
from graph_nerve.graph.session import Session

_ROLES = {"human": "user", "ai": "assistant"}


def announce(
    session: Session,
    system: str,
    tools: list[dict[str, Any]],
    schema: dict[str, Any],
    messages: Sequence[AnyMessage],
    **facts: Any,
) -> None:
    place = "/".join(facts["scope"])
    old_system, old_tools, old_schema, old = session.last_requests.get(place, (*[None] * 3, []))
    if session.resumable:  # Else several threads of a server may share the session.
        session.last_requests[place] = system, tools, schema, messages
    pairs = enumerate(zip(old, messages, strict=False))
    differing = (i for i, (a, b) in pairs if a is not b and said(a) != said(b))
    kept = next(differing, min(len(old), len(messages)))
    session.emit(
        ModelAsked(
            system=None if system == old_system else system,
            tools=None if tools == old_tools else tools,
            reply_schema=None if schema == old_schema else schema,
            kept=kept,
            added=[
                {"role": _ROLES.get(m.type, m.type), "content": said(m)} for m in messages[kept:]
            ],
            **facts,
        )
    )


def said(message: AnyMessage) -> str:
    calls = message.tool_calls if isinstance(message, AIMessage) else []
    lines = [message.text, *(f"{call['name']} {as_text(call['args'])}" for call in calls)]
    return "\n".join(filter(None, lines))
