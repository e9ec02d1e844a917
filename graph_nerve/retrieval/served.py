"""Embeddings from Ollama, or from any server with OpenAI's API."""

from collections.abc import Callable
from typing import Any

import numpy as np

from graph_nerve.core.settings import Settings
from graph_nerve.machine.network import import_despite_proxy, make_transport
from graph_nerve.machine.stop import StopSignal
from graph_nerve.models.clients.vendors import openai_sdk
from graph_nerve.models.faults import ProviderFault, classify, with_retries
from graph_nerve.models.headers import header_hook
from graph_nerve.models.providers import Generator
from graph_nerve.retrieval.stored import Vectors


class ServerEngine:
    """An embedding model behind a server."""

    def __init__(
        self, generator: Generator, notify: Callable[[str], None], stop: StopSignal
    ) -> None:
        self._generator = generator
        self._notify = notify
        self._stop = stop
        self._has_answered = False
        self._client: Any
        timeout = generator.provider.request_timeout
        if generator.provider.client == "ollama":
            import_despite_proxy("ollama")
            import httpx  # Ollama's client takes no transport from httpx2.
            from ollama import Client

            route = make_transport(httpx.HTTPTransport, generator.url)
            # Given no header, the client would send OLLAMA_API_KEY to whoever this is.
            headers = {"Authorization": f"Bearer {generator.find_key() or 'no-key'}"}
            self._client = Client(
                generator.url,
                timeout=timeout,
                transport=route,
                headers=headers,
                event_hooks={"request": [header_hook(generator)]},
            )
        else:
            self._client = openai_sdk(generator, timeout)

    def embed(self, texts: list[str]) -> Vectors:
        retries = Settings().retries
        return with_retries(lambda: self._attempt(texts), retries, self._stop.sleep, self._notify)

    def _attempt(self, texts: list[str]) -> Vectors:
        generator = self._generator
        try:
            answer = self._stop.run_with_timeout(
                generator.provider.request_timeout, lambda: self._ask(texts)
            )
            vectors = np.array(answer, np.float32)
            if vectors.ndim != 2 or len(vectors) != len(texts) or not vectors.size:
                raise ValueError("the reply is not one vector a text")
            if not np.isfinite(vectors).all():
                raise ValueError("the reply has numbers that are not finite")
        except Exception as error:
            fault = classify(error, generator.text, generator, has_answered=self._has_answered)
            if fault.kind == "overflow":
                cure = "a text is too long to embed: lower chunk_size, or shorten the query"
                fault = ProviderFault("fatal", f"{generator.text}: {cure}")
            raise fault from error
        self._has_answered = True
        return vectors

    def _ask(self, texts: list[str]) -> Any:
        model = self._generator.model
        if self._generator.provider.client == "ollama":
            return self._client.embed(model, texts).embeddings
        # Compatible servers often lack base64, which the client would ask for.
        reply = self._client.embeddings.create(model=model, input=texts, encoding_format="float")
        return [item.embedding for item in sorted(reply.data, key=lambda item: item.index or 0)]

    def close(self) -> None:
        self._client.close()
