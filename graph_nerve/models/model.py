"""A connected chat model, and what it can do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from langchain_core.language_models import BaseChatModel, LanguageModelInput
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, ensure_config

from graph_nerve.core.errors import GraphNerveError
from graph_nerve.models.faults import ProviderFault, classify
from graph_nerve.models.providers import Generator

REQUEST_NUMBER = "graph_nerve_request"


@dataclass
class Model:
    name: str
    chat: BaseChatModel
    context_window: int
    has_tools: bool = True
    dialect: Literal["openai", "ollama"] | None = None
    """How the server is asked for a JSON schema or a short reply. None: it can't be."""
    generator: Generator | None = None
    """None for a chat model that the caller built."""
    close: Callable[[], object] = lambda: None
    has_answered: bool = False

    @property
    def request_timeout(self) -> float:
        return self.generator.provider.request_timeout if self.generator else 900

    def send(
        self,
        messages: Sequence[BaseMessage],
        number: int,
        tools: list[dict[str, Any]] | None = None,
        schema: dict[str, Any] | None = None,
        max_tokens: int | None = None,
    ) -> AIMessage:
        """One attempt at the run's `number`th request to this model. Raises `ProviderFault`."""
        metadata = {**ensure_config().get("metadata", {}), REQUEST_NUMBER: number}
        try:
            reply = self._bound(tools, schema, max_tokens).invoke(messages, {"metadata": metadata})
        except GraphNerveError:
            raise
        except Exception as error:
            raise classify(
                error, self.name, self.generator, has_answered=self.has_answered
            ) from error
        self.has_answered = True
        return reply

    def _bound(
        self,
        tools: list[dict[str, Any]] | None,
        schema: dict[str, Any] | None,
        max_tokens: int | None,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        if tools:
            try:
                return self.chat.bind_tools(tools)
            except NotImplementedError:
                cure = "the model has no tool calls: use --call-format xml"
                raise ProviderFault("no_tools", f"{self.name}: {cure}") from None
        if self.dialect == "ollama":
            return self.chat.model_copy(update={"num_predict": max_tokens}).bind(format=schema)
        if self.dialect is None:
            return self.chat
        # In the body, not as arguments: the client would parse the reply and raise on a bad one.
        body: dict[str, Any] = dict(getattr(self.chat, "extra_body", None) or {})
        if schema:
            named = {"name": "reply", "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        if max_tokens and not self.has_tools:  # Hosted reasoning models refuse it.
            body["max_tokens"] = max_tokens
        return self.chat.bind(extra_body=body) if body else self.chat
