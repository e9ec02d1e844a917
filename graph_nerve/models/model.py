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


@dataclass(frozen=True)
class ChatRequest:
    messages: Sequence[BaseMessage]
    number: int
    """How many requests the run has sent to this model before."""
    tools: list[dict[str, Any]] | None = None
    schema: dict[str, Any] | None = None
    """A JSON Schema that the reply is held to."""
    must_call: bool = False


@dataclass
class Model:
    name: str
    chat: BaseChatModel
    context_window: int
    has_tools: bool = True
    dialect: Literal["openai", "ollama", "llama.cpp"] | None = None
    """How the server is asked for a JSON schema. None: it can't be."""
    generator: Generator | None = None
    """None for a chat model that the caller built."""
    load_prompt: Callable[[str, list[dict[str, Any]] | None], None] | None = None
    """Readies the server for conversations that open with this system prompt and these tools."""
    call_opening: str = ""
    """How the model's calls begin, if the server lets us begin its reply."""
    has_answered: bool = False

    @property
    def request_timeout(self) -> float:
        return self.generator.provider.request_timeout if self.generator else 900

    def send(self, request: ChatRequest) -> AIMessage:
        """Makes one attempt. Raises `ProviderFault`."""
        metadata = {**ensure_config().get("metadata", {}), REQUEST_NUMBER: request.number}
        messages = list(request.messages)
        if self.load_prompt and [message.type for message in messages] == ["system", "human"]:
            self.load_prompt(messages[0].text, request.tools)
        if request.must_call and self.call_opening:
            # llama.cpp's grammar for a required call allows any amount of prose before it.
            messages.append(AIMessage(self.call_opening))
        try:
            bound = self._bound(request.tools, request.schema, request.must_call)
            reply = bound.invoke(messages, {"metadata": metadata})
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
        must_call: bool,
    ) -> Runnable[LanguageModelInput, AIMessage]:
        if tools:
            try:
                return self.chat.bind_tools(tools, tool_choice="required" if must_call else None)
            except NotImplementedError:
                cure = "the model has no tool calls: use --call-format xml"
                raise ProviderFault("no_tools", f"{self.name}: {cure}") from None
        if self.dialect == "ollama":
            return self.chat.bind(format=schema)
        if self.dialect is None:
            return self.chat
        # In the body, not as arguments: the client would parse the reply and raise on a bad one.
        body: dict[str, Any] = dict(getattr(self.chat, "extra_body", None) or {})
        if schema:
            named = {"name": "reply", "schema": schema}
            body["response_format"] = {"type": "json_schema", "json_schema": named}
        return self.chat.bind(extra_body=body) if body else self.chat
