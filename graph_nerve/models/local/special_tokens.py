"""Keeping a model's special tokens out of the text that it is sent."""

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from graph_nerve.models.model import ChatRequest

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
        return replace(request, messages=messages, tools=self.escape(request.tools))


def _split(token: re.Match[str]) -> str:
    return f"{token[0][0]} {token[0][1:]}"
