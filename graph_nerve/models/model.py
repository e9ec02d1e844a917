"""A connected chat model, and what it can do."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from langchain_core.messages import AIMessage, BaseMessage

from graph_nerve.core.errors import GraphNerveError
from graph_nerve.core.events import DeltaSource
from graph_nerve.models.faults import ProviderFault, classify
from graph_nerve.models.history import ORIGIN, adapt_history
from graph_nerve.models.providers import Generator

REQUEST_NUMBER, REQUEST_KEY = "graph_nerve_request", "graph_nerve_key"


@dataclass(frozen=True)
class ChatRequest:
    messages: Sequence[BaseMessage]
    number: int
    """How many requests the run has sent to this model before."""
    tools: list[dict[str, Any]] | None = None
    schema: dict[str, Any] | None = None
    """A JSON Schema that the reply must match."""
    must_call: bool = False
    options: Mapping[str, Any] = field(default_factory=dict)
    """The user's own fields for the request's body."""
    cache_key: str = ""
    """The same for a whole run, so that a vendor can route it to the server that has its prefix."""
    key: str = ""
    """The key of its step."""
    on_delta: Callable[[DeltaSource, str], None] | None = None
    """If set, the reply is streamed to it. It can raise to end the request."""


Client = Callable[[ChatRequest], AIMessage]


@dataclass
class Model:
    name: str
    client: Client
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
    has_vision: bool = True
    can_stream: bool = True
    other_api: tuple[str, Callable[[], Client]] | None = None
    """A pattern for the error that asks for another API, and how to connect to that."""
    api: str = ""
    """Marks each reply's origin, with `name`. Only replies of the same origin go back whole."""
    takes_own_fields: bool = True
    """Whether the server accepts the extra fields of its replies when they are sent back."""
    has_answered: bool = False

    @property
    def request_timeout(self) -> float:
        return self.generator.provider.request_timeout if self.generator else 900

    def send(self, request: ChatRequest) -> AIMessage:
        """Sends the request once, with no retry. Raises `ProviderFault`."""
        origin = f"{self.name} {self.api}"
        messages = adapt_history(request.messages, origin if self.takes_own_fields else "nobody")
        if self.load_prompt and [message.type for message in messages] == ["system", "human"]:
            self.load_prompt(messages[0].text, request.tools)
        if request.must_call and request.tools and self.call_opening:
            # llama.cpp's grammar for a required call allows any amount of prose before it.
            messages.append(AIMessage(self.call_opening))
        on_delta = request.on_delta if self.can_stream else None
        request = replace(request, messages=messages, on_delta=on_delta)
        try:
            reply = self.client(request)
        except GraphNerveError:
            raise
        except Exception as error:
            if change := self._adapt(error, request):
                raise ProviderFault("adapted", change) from error
            raise classify(
                error, self.name, self.generator, has_answered=self.has_answered
            ) from error
        self.has_answered = True
        reply.response_metadata[ORIGIN] = origin
        return reply

    def _adapt(self, error: Exception, request: ChatRequest) -> str | None:
        """Turns off or changes what the server refused, if it can, and returns a note about it."""
        status = getattr(error, "status_code", None)

        def says(pattern: str) -> bool:
            return bool(re.search(pattern, f"{status} {error}"[:5000], re.IGNORECASE))

        if status not in (400, 404, 405, 415, 422, 500, 501):
            return None
        if self.other_api and says(self.other_api[0]):
            self.client, self.other_api, self.api = self.other_api[1](), None, "other"
            return "the server wants another API: changing over"
        last = request.messages[-1]
        if isinstance(last.content, list) and says(r"image|vision|multi-?modal|must be a string"):
            self.has_vision = False
            return "the model refuses pictures: leaving them out"
        if status != 500 and request.on_delta and says(r"(?<![a-z])stream"):
            self.can_stream = False
            return "the server refuses to stream: waiting for whole replies"
        sent_back = {re.escape(key) for one in request.messages for key in one.additional_kwargs}
        is_unwanted = says(r"unsupported|not (permitted|allowed)|unknown|unrecognized|unexpected")
        if self.takes_own_fields and is_unwanted and any(map(says, sent_back)):
            self.takes_own_fields = False
            return "the server refuses the model's earlier reasoning: leaving it out"
        is_stale = says(r"(invalid|corrupt\w*)\W+(\w+\W+)?(signature|encrypted.content)")
        if is_stale and any(ORIGIN in one.response_metadata for one in request.messages):
            self.api += "+"
            return "the server no longer accepts the model's earlier reasoning: leaving it out"
        return None
