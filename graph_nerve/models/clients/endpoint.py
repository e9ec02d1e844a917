"""HTTP requests to an OpenAI-compatible server.

They don't go through OpenAI's SDK, since importing it would take a third of a run's start-up.
"""

import json
import os
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import httpx2

from graph_nerve.core.text import as_text
from graph_nerve.machine.network import make_transport
from graph_nerve.models.providers import Generator

_OPENAI_HEADERS = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class ServerError(Exception):
    """An error that the server sent. It has the attributes that the vendors' SDKs give theirs."""

    def __init__(self, body: Any, response: httpx2.Response | None = None) -> None:
        code = body.get("code") if isinstance(body, dict) else None  # A stream has no other status.
        inner = code if isinstance(code, int) and 400 <= code < 600 else None
        self.status_code = response.status_code if response else inner
        super().__init__(f"Error code: {self.status_code} - {body}" if response else as_text(body))
        self.body = body.get("error", body) if response and isinstance(body, dict) else body
        self.response = response


class Endpoint:
    """The address, key and connection pool of one server."""

    def __init__(self, generator: Generator, timeout: float, engine_key: str = "") -> None:
        """`engine_key` is that of the embedded engine, which no proxy may stand in front of."""
        key, provider = engine_key or generator.key(), generator.provider
        headers = {"Authorization": f"Bearer {key}", "User-Agent": "graph-nerve"}
        headers |= {"Accept": "application/json", "Content-Type": "application/json"}
        if provider.key_header:
            headers[provider.key_header] = key
        if provider.price_id == "openai" and generator.is_vendors:
            headers |= {h: os.environ[v] for h, v in _OPENAI_HEADERS.items() if os.environ.get(v)}
        kind = httpx2.HTTPTransport
        self._http = httpx2.Client(
            base_url=generator.url,
            headers=headers,
            timeout=timeout,
            follow_redirects=True,
            transport=kind() if engine_key else make_transport(kind, generator.url),
        )
        weakref.finalize(self, self._http.close)

    @contextmanager
    def request(self, method: str, path: str, **parts: Any) -> Iterator[httpx2.Response]:
        """Yields the response before its body is read. Raises `ServerError` for an error status."""
        with self._http.stream(method, path, **parts) as response:
            if not response.is_success:
                response.read()
                body: Any = response.text.strip()
                with suppress(ValueError):
                    body = json.loads(body)
                raise ServerError(body, response)
            yield response

    def first_model(self) -> str:
        """Returns the name of a model, for a generator that gives none."""
        try:
            with self.request("GET", "models") as response:
                return str(json.loads(response.read())["data"][0]["id"])
        except Exception:
            return "default"  # A server with one model takes any name; others say what is wrong.
