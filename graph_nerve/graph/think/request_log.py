"""Recording each request as an event that holds only what changed since the one before."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from graph_nerve.context.scope import Scope
from graph_nerve.core.events import ModelAsked
from graph_nerve.prompt.window import message_text

_ROLES = {"human": "user", "ai": "assistant"}


def record_request(
    scope: Scope,
    step: int,
    system: str,
    tools: list[dict[str, Any]],
    schema: dict[str, Any],
    messages: Sequence[AnyMessage],
    **facts: Any,
) -> None:
    place = (scope.branch.key if scope.branch else "", *scope.names)
    last_requests = scope.run.last_requests
    old_system, old_tools, old_schema, old_messages = last_requests.get(
        place, (None, None, None, [])
    )
    last_requests[place] = system, tools, schema, messages
    kept = _count_unchanged(old_messages, messages)
    scope.emit(
        ModelAsked,
        step,
        system=None if system == old_system else system,
        tools=None if tools == old_tools else tools,
        reply_schema=None if schema == old_schema else schema,
        kept=kept,
        added=[_to_record(message) for message in messages[kept:]],
        **facts,
    )


def _count_unchanged(before: Sequence[AnyMessage], after: Sequence[AnyMessage]) -> int:
    for place, (old, new) in enumerate(zip(before, after, strict=False)):
        if old is not new and _to_record(old) != _to_record(new):
            return place
    return min(len(before), len(after))


def _to_record(message: AnyMessage) -> dict[str, str]:
    record = {"role": _ROLES.get(message.type, message.type), "content": message_text(message)}
    if isinstance(message, ToolMessage):
        record["call_ids"] = message.tool_call_id
    elif isinstance(message, AIMessage) and message.tool_calls:
        record["call_ids"] = "\n".join(call["id"] or "" for call in message.tool_calls)
    return record
