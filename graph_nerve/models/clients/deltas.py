"""Joining the chunks of a streamed chat completion into the message that they spell."""

from typing import Any

# Servers repeat these in each chunk, where other text comes in pieces.
_WHOLE = {"id", "type", "role", "name", "format", "signature", "thought_signature"}
_TEXTS = {"text", "summary", "thinking"}


def join(message: dict[str, Any], delta: dict[str, Any]) -> None:
    for key, new in delta.items():
        old = message.get(key)
        if new is None or (old is not None and new in ("", [])):
            continue
        if key == "tool_calls":
            for call in new:
                join(_call_for(message.setdefault(key, []), call), call)
        elif isinstance(new, list) or isinstance(old, list):
            message[key] = _blocks(old)
            for block in _blocks(new):
                _add_block(message[key], block)
        elif isinstance(old, dict) and isinstance(new, dict):
            join(old, new)
        elif isinstance(old, str) and isinstance(new, str) and key not in _WHOLE:
            message[key] = old + new
        else:
            message[key] = new


def _call_for(calls: list[dict[str, Any]], delta: dict[str, Any]) -> dict[str, Any]:
    """The call that `delta` continues. Some servers give no index, or the same one to all."""
    call = next((c for c in calls[::-1] if delta.get("index") in (None, c.get("index"))), None)
    if call is not None:
        is_named = (delta.get("function") or {}).get("name")
        is_closed = str(call.get("function", {}).get("arguments", "")).rstrip().endswith("}")
        is_same = delta["id"] == call.get("id") if delta.get("id") else not is_closed
        if is_same or not is_named:
            return call
    calls.append({})
    return calls[-1]


def _blocks(content: Any) -> list[Any]:
    if isinstance(content, list):
        return content
    return [{"type": "text", "text": content}] if content else []


def _add_block(blocks: list[Any], block: Any) -> None:
    last = blocks[-1] if blocks else None
    if (
        isinstance(last, dict)
        and isinstance(block, dict)
        and last.keys() & _TEXTS
        and all(last.get(key) == block.get(key) for key in ("type", "index"))
    ):
        join(last, block)
    else:
        blocks.append(block)
