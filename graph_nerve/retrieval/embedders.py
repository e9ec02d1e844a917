"""Embedding texts as unit vectors, with the model that an embedder string names."""

import math
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from graph_nerve.core.errors import SetupError, UsageError, needs_extra
from graph_nerve.machine.stop import StopSignal
from graph_nerve.models.generators import parse_generator
from graph_nerve.retrieval.stored import STEM, Vectors

DEFAULT_EMBEDDER = "local://Xenova/all-MiniLM-L6-v2"
_ALIASES = ("local://all-MiniLM-L6-v2", "local://sentence-transformers/all-MiniLM-L6-v2")


class Engine(Protocol):
    """Something that turns texts into vectors."""

    def embed(self, texts: list[str]) -> Any: ...
    def close(self) -> None: ...


class Embedder:
    """An embedding model. It starts on first use, so opening an unchanged index doesn't load it."""

    def __init__(
        self,
        name: str | None,
        folder: Path,
        notify: Callable[[str], None],
        stop: StopSignal,
        mask: Callable[[str], str] = str,
    ) -> None:
        name = (name or DEFAULT_EMBEDDER).strip()
        self.name = DEFAULT_EMBEDDER if name in _ALIASES else name
        cure = f"write {DEFAULT_EMBEDDER}, ollama://MODEL or openai://MODEL"
        if not name.partition("://")[2]:
            raise UsageError(f"'{name}' is not an embedder: {cure}")
        self._generator = parse_generator(self.name)
        if self._generator.provider.client in ("groq", "replay", "langchain"):
            raise UsageError(f"{name} has no embeddings: {cure}")
        self._folder = folder
        self._notify = notify
        self._stop = stop
        self._mask = mask
        self._engine: Engine | None = None
        self._starting = threading.Lock()

    def _start(self) -> Engine:
        if self._generator.provider.client != "local":
            from graph_nerve.retrieval.served import ServerEngine

            return ServerEngine(self._generator, self._notify, self._stop)
        with needs_extra("rag", "the embedded embedder"):
            from graph_nerve.retrieval.onnx import Onnx

            return self._stop.run_with_timeout(
                math.inf, lambda: Onnx(self._generator.model, self._folder)
            )

    def embed(self, texts: list[str], width: int | None) -> Vectors:
        """Returns a unit vector for each text. Raises if `width` is given and theirs differs."""
        with self._starting:
            if self._engine is None:
                self._engine = self._start()
            engine = self._engine
        vectors: Vectors = np.asarray(engine.embed(list(map(self._mask, texts))), np.float32)
        if width not in (None, vectors.shape[1]):
            raise SetupError(
                f"{self.name} now gives {vectors.shape[1]} numbers a text, and the index has "
                f"{width}: delete its {STEM}.* files to rebuild it"
            )
        vectors /= np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-12)
        return vectors

    def close(self) -> None:
        with self._starting:
            if self._engine:
                self._engine.close()
            self._engine = None
