"""A GGUF file's metadata, and the special tokens that it lists.

`gguf.GGUFReader` isn't used, as it makes an array of each word of the vocabulary, which is slow.
"""

import re
import struct
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, BinaryIO

from graph_nerve.models.model import ChatRequest

# GGUF's numbers for the types of values, with `struct`'s code for each numeric type.
_TEXT, _LIST = 8, 9
_NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}


def read_header(path: Path) -> dict[str, Any]:
    """Returns the metadata, or none for a damaged file, of which llama.cpp says more."""
    try:
        with path.open("rb") as file:
            magic, _version, _tensors, count = struct.unpack("<4sIQQ", file.read(24))
            if magic != b"GGUF":
                return {}
            return {_read(file, _TEXT): _read(file, _number(file, "I")) for _ in range(count)}
    except (OSError, struct.error, KeyError, OverflowError, MemoryError, RecursionError):
        return {}


def _read(file: BinaryIO, kind: int) -> Any:
    if kind == _TEXT:
        return file.read(_number(file, "Q")).decode(errors="replace")
    if kind == _LIST:
        item_kind = _number(file, "I")
        count = _number(file, "Q")
        return [_read(file, item_kind) for _ in range(count)]
    return _number(file, _NUMBERS[kind])


def _number(file: BinaryIO, code: str) -> Any:
    return struct.unpack(f"<{code}", file.read(struct.calcsize(code)))[0]


_UNKNOWN, _CONTROL, _USER_DEFINED = 2, 3, 4  # GGUF's kinds of token.


class SpecialTokens:
    """Keeps text as text: a special token that is spelled out in it gets a space inside.

    llama.cpp would read `<|im_start|>` as the real token, wherever it stands.
    """

    def __init__(self, header: Mapping[str, Any]) -> None:
        tokens = header.get("tokenizer.ggml.tokens", ())
        kinds = header.get("tokenizer.ggml.token_type", ())
        template = header.get("tokenizer.chat_template", "")
        # Added tokens include ordinary text, such as HTML tags, so only the template's count.
        special = [
            token
            for token, kind in zip(tokens, kinds, strict=False)
            if kind in (_UNKNOWN, _CONTROL) or (kind == _USER_DEFINED and token in template)
            if len(token.strip()) > 1
        ]
        longest_first = sorted(special, key=len, reverse=True)
        self._pattern = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")

    def escape(self, value: Any) -> Any:
        """Escapes a text, or every text in a JSON value."""
        if isinstance(value, str):
            return self._pattern.sub(_split, value)
        if isinstance(value, dict):
            return {self.escape(key): self.escape(item) for key, item in value.items()}
        return list(map(self.escape, value)) if isinstance(value, list) else value

    def escape_request(self, request: ChatRequest) -> ChatRequest:
        messages = []
        for message in request.messages:
            parts = ("content", "tool_calls", "additional_kwargs")
            texts = {part: getattr(message, part) for part in parts if hasattr(message, part)}
            messages.append(message.model_copy(update=self.escape(texts)))
        if request.must_call and messages[-1].type == "ai":  # Our own opening of a call.
            messages[-1] = request.messages[-1]
        return replace(request, messages=messages, tools=self.escape(request.tools))


def _split(token: re.Match[str]) -> str:
    return f"{token[0][0]} {token[0][1:]}"
