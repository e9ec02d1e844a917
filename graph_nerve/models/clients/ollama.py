"""Ollama, through LangChain's model but not through Ollama's own client.

That client strips nested schemas from the tools, and has no way to forbid truncation.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import httpx2
from langchain_core.messages import BaseMessage
from langchain_ollama import ChatOllama

from graph_nerve.core.schemas import inline_refs
from graph_nerve.machine.network import make_transport

_BODY_FIELDS = {"think", "keep_alive", "format", "truncate", "shift"}


class OllamaError(Exception):
    """An error that Ollama sent."""

    def __init__(self, text: str, response: httpx2.Response) -> None:
        super().__init__(text)
        self.response = response
        self.status_code = response.status_code if response.is_error else None
        with suppress(ValueError):
            self.body = json.loads(text)


class Ollama(ChatOllama):
    """LangChain's model for Ollama, with requests that we send ourselves."""

    http: Any
    reasoning: bool | str | None = True
    """Makes LangChain keep any reasoning that arrives. Only the model options can ask for it."""

    def facts(self) -> dict[str, Any]:
        """Returns the server's facts on the model, or {} on an error, which a request will show."""
        return self._ask("POST", "/api/show", json={"model": self.model})

    def served_window(self, facts: dict[str, Any]) -> int:
        """Returns the context window that the Modelfile or the server sets, or 0 if unknown."""
        if own := re.search(r"(?m)^num_ctx\s+(\d+)", facts.get("parameters") or ""):
            return int(own[1])
        window = self._loaded_window()
        if window == 0:  # The server tells its setting only for a loaded model.
            self._ask("POST", "/api/generate", json={"model": self.model})
            window = self._loaded_window()
        return window or 0

    def _loaded_window(self) -> int | None:
        """Returns the loaded model's window, 0 if it isn't loaded, or None if that is unknown."""
        models = self._ask("GET", "/api/ps").get("models")
        if models is None:
            return None
        names = self.model.lower(), f"{self.model.lower()}:latest"
        windows = [
            model.get("context_length") for model in models if model["name"].lower() in names
        ]
        return windows[0] if windows else 0

    def _ask(self, method: str, path: str, **more: Any) -> dict[str, Any]:
        with suppress(httpx2.HTTPStatusError, ValueError, TypeError):
            return dict(self.http.request(method, path, **more).raise_for_status().json())
        return {}

    def _create_chat_stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, **kwargs: Any
    ) -> Iterator[Mapping[str, Any] | str]:
        with self.http.stream("POST", "/api/chat", json=self._body(messages, **kwargs)) as response:
            if response.is_error:
                raise OllamaError(response.read().decode(errors="replace"), response)
            for line in filter(None, response.iter_lines()):
                chunk = json.loads(line)
                if "error" in chunk:
                    raise OllamaError(line, response)
                # LangChain makes a dictionary of any argument that looks like JSON, unless the
                # arguments come as one JSON text.
                for call in chunk["message"].get("tool_calls") or ():
                    call["function"]["arguments"] = json.dumps(call["function"]["arguments"])
                yield chunk
                if chunk.get("done"):
                    return
        raise ValueError("the reply ended early")

    def _body(
        self, messages: list[BaseMessage], fields: Mapping[str, Any], **kwargs: Any
    ) -> dict[str, Any]:
        body = self._chat_params(messages, reasoning=None, **kwargs)
        body |= {"truncate": False, "shift": False}
        body |= {name: value for name, value in fields.items() if name in _BODY_FIELDS}
        options = {name: value for name, value in fields.items() if name not in _BODY_FIELDS}
        body["options"] |= options.pop("options", {}) | options
        functions = [tool["function"] for tool in body.get("tools", ())]
        body["tools"] = [  # The server drops a `$ref`.
            {
                "type": "function",
                "function": function | {"parameters": inline_refs(function["parameters"])},
            }
            for function in functions
        ]
        for written, message in zip(body["messages"], messages, strict=True):
            if message.type == "tool":
                written["tool_name"] = message.name
        return {name: value for name, value in body.items() if value not in (None, [])}


def http_client(
    url: str, key: str, timeout: float, on_request: Callable[[Any], None]
) -> httpx2.Client:
    return httpx2.Client(
        base_url=url,
        headers={"Authorization": f"Bearer {key}"} if key else {},
        transport=make_transport(httpx2.HTTPTransport, url),
        timeout=timeout,
        follow_redirects=True,
        event_hooks={"request": [on_request]},
    )
