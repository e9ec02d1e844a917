"""Ollama's client, mended so that a text argument stays text."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_ollama import ChatOllama
from ollama import ResponseError


class Ollama(ChatOllama):
    def abilities(self) -> tuple[bool, int | None]:
        """Whether the model takes tools, and its longest context. Unknown counts as yes."""
        try:
            shown = self._client._request_raw(
                "POST", "/api/show", json={"model": self.model}
            ).json()
        except (ResponseError, ValueError):
            return True, None  # The first request will say what is wrong, if anything is.
        facts = shown.get("model_info") or {}
        lengths = (value for key, value in facts.items() if key.endswith(".context_length"))
        return "tools" in (shown.get("capabilities") or ["tools"]), next(lengths, None)

    def _create_chat_stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, **kwargs: Any
    ) -> Iterator[Mapping[str, Any] | str]:
        # langchain-ollama turns any argument that looks like JSON into a dictionary, unless the
        # arguments come as one JSON text.
        done = False
        for part in super()._create_chat_stream(messages, stop, **kwargs):
            chunk: Any = part
            for call in chunk["message"].get("tool_calls") or ():
                call.function.arguments = json.dumps(call.function.arguments)
            done = bool(chunk.get("done"))
            yield chunk
        if not done:
            raise ResponseError("the reply ended early")
