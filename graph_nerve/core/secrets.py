"""Keeping secret values out of prompts, events and the store."""

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from graph_nerve.core.text import encodable


class Mask:
    """Replaces each secret, also in its JSON and URL spellings, with `[secret NAME]`."""

    def __init__(self, secrets: Mapping[str, str]) -> None:
        self._secrets = secrets
        self._names = {
            spelling: name
            for name, value in secrets.items()
            if value.strip()
            for spelling in (value.strip(), json.dumps(value)[1:-1], quote(value, safe=""))
        }
        longest_first = sorted(self._names, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def __call__(self, value: Any) -> Any:
        """Masks every string in plain data."""
        if isinstance(value, str):
            text = encodable(value)
            if not self._names:
                return text
            return self._pattern.sub(lambda found: f"[secret {self._names[found[0]]}]", text)
        if isinstance(value, dict):
            return {self(key): self(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self(item) for item in value]
        return value

    def settled(self, text: str) -> int:
        """How much of `text` can be masked now, whatever text follows it."""
        end = len(text)
        for spelling in self._names:
            start = text.find(spelling[0], max(len(text) - len(spelling) + 1, 0))
            while start >= 0 and not spelling.startswith(text[start:]):
                start = text.find(spelling[0], start + 1)
            end = min(end, start) if start >= 0 else end
        across = (found.start() for found in self._pattern.finditer(text) if found.end() > end)
        return min(end, next(across, end))

    def undone(self, text: str) -> str:
        """For a stored variable on its way to a command, which needs the real value."""
        return re.sub(
            r"\[secret (\w+)\]", lambda found: self._secrets.get(found[1], found[0]), text
        )
