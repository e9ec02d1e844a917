"""Joining the chunks of a streamed chat completion into one message."""

import json
from typing import Any

# Servers repeat these fields whole in each chunk, so they must not be concatenated.
_WHOLE = {"id", "type", "role", "name", "format", "signature", "thought_signature"}
_TEXTS = {"text", "summary", "thinking"}


def join(message: dict[str, Any], delta: dict[str, Any]) -> None:
    for key, new in delta.items():
        old = message.get(key)
        if new is None or (old is not None and new in ("", [])):
            continue
        if key == "tool_calls":
            for call in new:
                _add_call(message.setdefault(key, []), call)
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


def _add_call(calls: list[dict[str, Any]], delta: dict[str, Any]) -> None:
    """Merges a delta into its call, or starts a new call.

    Some servers send no index, or the same one for every call, and repeat or change ids and names.
    """
    new = dict(delta.get("function") or {})
    call = _find_call(calls, delta)
    if call is not None:
        old = call.setdefault("function", {})
        name = new.get("name")
        so_far = old.get("arguments") or ""
        addition = new.get("arguments")
        has_new_id = bool(delta.get("id")) and delta["id"] != call.get("id")
        has_same_id = bool(delta.get("id")) and not has_new_id
        is_renamed = bool(name) and old.get("name", name) != name
        if has_same_id and not is_renamed and addition == so_far and _is_whole(so_far):
            return  # The server has repeated the finished call.
        if so_far == "{}" and addition and not is_renamed and (has_same_id or not name):
            old["arguments"] = ""  # The "{}" was a placeholder.
        elif is_renamed and not so_far and not has_new_id:
            new["name"] = old["name"] + name  # The name itself comes in pieces.
        elif is_renamed or (name and _is_whole(so_far) and (addition or not has_same_id)):
            call = None  # A second call has come under the same index.
    if call is None:
        call = {}
        calls.append(call)
    join(call, delta | {"function": new, "index": call.get("index", delta.get("index"))})


def _find_call(calls: list[dict[str, Any]], delta: dict[str, Any]) -> dict[str, Any] | None:
    """Returns the call that a delta may continue: by its index and id, or else the open one."""
    call_id = delta.get("id")
    function = delta.get("function") or {}
    addition = str(function.get("arguments") or "")
    newest_first = calls[::-1]
    same_index = [call for call in newest_first if delta.get("index") in (None, call.get("index"))]
    same_id = [call for call in newest_first if call_id and call.get("id") == call_id]
    candidates = [call for call in same_index if call in same_id] or same_index
    best = candidates[0] if candidates else None
    if function.get("name"):
        # Some servers give every delta a new id, so a new call must also restart the arguments.
        so_far = str(_arguments(best))
        if call_id and not same_id and len(so_far) > 1 and addition.startswith(so_far):
            return None
        return best
    if same_id:
        return best if best in same_id else same_id[0]
    is_done = best is None or (_arguments(best) != "{}" and _is_whole(_arguments(best)))
    if (
        is_done
        and calls
        and not call_id
        and addition.strip()
        and not _is_whole(_arguments(calls[-1]))
    ):
        return calls[-1]
    return best


def _arguments(call: dict[str, Any] | None) -> object:
    return (call or {}).get("function", {}).get("arguments") or ""


def _is_whole(arguments: object) -> bool:
    if not isinstance(arguments, str):
        return True
    try:
        return arguments.rstrip().endswith("}") and json.loads(arguments, strict=False) is not None
    except (ValueError, RecursionError):
        return False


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
