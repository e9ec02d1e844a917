"""Finding calls that are written as JSON in a reply's text."""

import json
import re
from collections.abc import Container, Iterator
from typing import Any

from graph_nerve.core.outcome import Call
from graph_nerve.models.replies import after_reasoning, parse_arguments, without_reasoning
from graph_nerve.spec.namespaces import NAMESPACES

_DECODER = json.JSONDecoder(strict=False, parse_constant=str)  # Models leave newlines unescaped.
_NAME_THEN_OBJECT = re.compile(r"([\w.-]++)\s*+(\{.*\})", re.DOTALL)
_MAX_ATTEMPTS = 200
_NAME_KEYS = ("action", "name", "tool")
# It may follow punctuation, except for "<", which opens a call in the `xml` format.
_ENDING_FIRST = re.compile(
    rf"[^\w<]*+(?:(?:{'|'.join(_NAME_KEYS)})\W++)?({'|'.join(NAMESPACES['task'])})\b"
)
_ARGUMENT_KEYS = ("arguments", "parameters", "args")


def objects_in(text: str) -> Iterator[dict[str, Any]]:
    position = 0
    for _ in range(_MAX_ATTEMPTS):
        start = text.find("{", position)
        if start < 0:
            return
        try:
            found, position = _DECODER.raw_decode(text, start)
        except (ValueError, RecursionError):
            position = start + 1
        else:
            yield found


def calls_in(text: str, known: Container[str]) -> list[Call]:
    text = strip_reasoning(text).strip()
    named = _NAME_THEN_OBJECT.fullmatch(text)
    if named and named[1] in known and (args := parse_arguments(named[2])) is not None:
        return [Call(name=named[1], args=args)]
    entries = (entry for found in objects_in(text) for entry in _unwrap_calls(found))
    calls = [call for entry in entries if (call := _call(entry, known))]
    return calls or garbled_ending(text, known)


def garbled_ending(text: str, known: Container[str]) -> list[Call]:
    """Returns an invalid call if the text opens as a call of an ending does, else none.

    As the result, a garbled attempt to give up would count as a success.
    """
    ending = _ENDING_FIRST.match(text)
    if not ending or ending[1] not in known:
        return []
    return [Call(name=ending[1], args={}, problem="it was written as text, not as a call")]


def strip_reasoning(text: str) -> str:
    """Returns a reply without its reasoning, which leaves the part that can hold calls."""
    return after_reasoning(without_reasoning(text))


def _unwrap_calls(found: dict[str, Any]) -> list[dict[str, Any]]:
    listed = found.get("tool_calls")
    return [e for e in listed if isinstance(e, dict)] if isinstance(listed, list) else [found]


def _call(found: dict[str, Any], known: Container[str]) -> Call | None:
    if isinstance(found.get("function"), dict):
        found = found["function"]
    name_key = next((key for key in _NAME_KEYS if isinstance(found.get(key), str)), None)
    name = found[name_key] if name_key else None
    args = next((found[key] for key in _ARGUMENT_KEYS if key in found), None)
    if not name or (args is None and name not in known):
        return None  # Data that happens to have a name.
    if args is None:
        args = {key: value for key, value in found.items() if key not in (name_key, "thought")}
    if isinstance(args, str):
        args = parse_arguments(args) or next(objects_in(args), {"payload": args})
    return Call(name=name, args=args if isinstance(args, dict) else {"payload": args})
