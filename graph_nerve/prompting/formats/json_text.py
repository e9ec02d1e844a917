"""Finding calls that are written as JSON in a reply's text."""

import json
import re
from collections.abc import Container, Iterator
from typing import Any

from graph_nerve.core.outcome import Call

_DECODER = json.JSONDecoder(strict=False, parse_constant=str)  # Models leave newlines unescaped.
_MOST_ATTEMPTS = 200
_NAME_KEYS = ("action", "name", "tool")
_ARGUMENT_KEYS = ("arguments", "parameters", "args")


def objects_in(text: str) -> Iterator[dict[str, Any]]:
    position = 0
    for _ in range(_MOST_ATTEMPTS):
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
    spoken = re.sub(r"\A.*</think>", "", text, flags=re.DOTALL)
    return [call for found in objects_in(spoken) if (call := _call(found, known))]


def _call(found: dict[str, Any], known: Container[str]) -> Call | None:
    if isinstance(found.get("function"), dict):
        found = found["function"]
    name = next((found[key] for key in _NAME_KEYS if isinstance(found.get(key), str)), None)
    args = next((found[key] for key in _ARGUMENT_KEYS if key in found), None)
    if not name or (args is None and name not in known):
        return None  # Data that happens to have a name.
    if args is None:
        args = {key: value for key, value in found.items() if key not in (*_NAME_KEYS, "thought")}
    if isinstance(args, str):
        args = next(objects_in(args), {"payload": args})
    return Call(name=name, args=args if isinstance(args, dict) else {"payload": args})
