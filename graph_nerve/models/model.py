"""A connected chat model, and what it can do."""

import re
import threading
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from langchain_core.messages import AIMessage, BaseMessage

from graph_nerve.core.errors import GraphNerveError
from graph_nerve.core.events import DeltaSource
from graph_nerve.models.faults import ProviderFault, classify, summarise
from graph_nerve.models.history import ORIGIN, PREFIX, adapt_history, is_filler
from graph_nerve.models.providers import Generator, Provider

REQUEST_NUMBER, REQUEST_KEY = "graph_nerve_request", "graph_nerve_key"


@dataclass(frozen=True)
class ChatRequest:
    """One request to a model, in the form that every client takes."""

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
    is_public: bool = False
    """Whether the reply, as it is written, may go to LangGraph's `messages` stream."""
    endings: Collection[str] = ()
    """The actions that only end the task. That stream gets the answer in place of their calls."""
    hidden_tools: Sequence[dict[str, Any]] = ()
    """Tools that the model may call, though its prompt doesn't list them."""
    wants_name_only: bool = False
    """Whether a required call is to stop at its action's name, with no arguments."""


Client = Callable[[ChatRequest], AIMessage]


class OtherApi(NamedTuple):
    """A second API that a server may want in place of the first."""

    error_pattern: str
    """Matches the status and text of the error that asks for it."""
    connect: Callable[[], Client]


REPAIRS = {
    "other_api": "the server wants another API: changing over",
    "no_pictures": "the model refuses pictures: leaving them out",
    "no_stream": "the server refuses to stream: waiting for whole replies",
    "no_reasoning": "the server refuses the model's earlier reasoning: leaving it out",
    "stale_reasoning": "the server no longer accepts the model's earlier reasoning: leaving it out",
}
LEFT_OUT = "without "
"""With a picture's name after it, the repair that leaves out only that picture."""

_BINDS_THINKING = r"claude-[a-z]+-([5-9]|\d\d)\b"
_TOO_MANY_PICTURES = r"too many images|(at most|up to) [1-9]\d* image|number of images|many-image"
_BAD_PICTURE = (
    r"exceed|too (large|big|small)|dimension|\bsize\b|pixels|corrupt|invalid.image\b"
    r"|(not|unable to|failed to) (process|decode|load|download)|unsupported image\b|image_parse"
)


class PictureRefused(ProviderFault):
    """The model can see pictures, but the server has refused some of those in a request."""

    def __init__(self, message: str, *, are_too_many: bool) -> None:
        super().__init__("fatal", message)
        self.are_too_many = are_too_many


class NeedsRepair(Exception):
    """The server has refused a part of a request. The argument is a key of `REPAIRS`."""


@dataclass
class Model:
    """A connected model. Runs share it, so what one of them learns goes into `with_repairs`."""

    name: str
    client: Client
    context_window: int
    has_tools: bool = True
    dialect: Literal["openai", "ollama", "llama.cpp"] | None = None
    """How the server is asked for a JSON schema. None: it can't be."""
    generator: Generator | None = None
    """None for a chat model that the caller built."""
    opens_calls: bool = False
    """Whether its client writes the start of a required call. Only such a client takes a
    request's `hidden_tools` and `wants_name_only`."""
    has_vision: bool = True
    left_out: tuple[str, ...] = ()
    """The pictures that the server has refused."""
    can_stream: bool = True
    is_recording: bool = False
    """Whether it plays a `--record-to` file."""
    other_api: OtherApi | None = None
    is_on_other_api: bool = False
    reasoning_resets: int = 0
    """How often the server has refused the earlier reasoning as stale, on the present API."""
    takes_own_fields: bool = True
    """Whether the server accepts the extra fields of its replies when they are sent back."""
    takes_output: Callable[[dict[str, Any]], bool] | None = None
    """Whether it can hold a result to this schema. None: it can if it has a `dialect`."""
    has_answered: threading.Event = field(default_factory=threading.Event)

    def with_repairs(self, repairs: Sequence[str]) -> "Model":
        """Returns a copy that avoids what the server has refused in a run."""
        model = replace(self)
        for repair in repairs:
            if repair == "other_api" and model.other_api:
                model.client = model.other_api.connect()
                model.other_api = None
                model.is_on_other_api = True
                model.reasoning_resets = 0
            elif repair == "stale_reasoning":
                model.reasoning_resets += 1
            elif repair == "no_pictures":
                model.has_vision = False
            elif repair == "no_stream":
                model.can_stream = False
            elif repair == "no_reasoning":
                model.takes_own_fields = False
            elif repair.startswith(LEFT_OUT):
                model.left_out += (repair.removeprefix(LEFT_OUT),)
        return model

    @property
    def _origin(self) -> str:
        """The mark on this model's replies. Only those that have it are sent back whole.

        Another API or a reset changes the mark, so the earlier replies lose their reasoning.
        It is stored with each reply, so its spelling must stay as it is.
        """
        api = "other" if self.is_on_other_api else ""
        return f"{self.name} {api}{'+' * self.reasoning_resets}"

    @property
    def shows_schema(self) -> bool:
        return bool(self._vendor and self._vendor.shows_schema)

    @property
    def _vendor(self) -> Provider | None:
        """The provider's row, if the address is the vendor's. Any server may be at another."""
        if self.generator and self.generator.url.startswith(self.generator.provider.url):
            return self.generator.provider
        return None

    @property
    def request_timeout(self) -> float:
        return self.generator.provider.request_timeout if self.generator else 900

    def send(self, request: ChatRequest) -> AIMessage:
        """Sends the request once, with no retry. Raises `ProviderFault` or `NeedsRepair`."""
        messages, prefix = self._adapt_history(request)
        request = replace(request, messages=messages)
        if not self.can_stream:
            request = replace(request, on_delta=None, is_public=False)
        try:
            reply = self.client(request)
        except GraphNerveError:
            raise
        except Exception as error:
            if repair := self._find_repair(error, request):
                raise NeedsRepair(repair) from error
            is_up = self.has_answered.is_set()
            raise classify(error, self.name, self.generator, has_answered=is_up) from error
        self.has_answered.set()
        reply.response_metadata[ORIGIN] = self._origin
        if self._binds_thinking:
            reply.response_metadata[PREFIX] = prefix
        return reply

    @property
    def _binds_thinking(self) -> bool:
        """Whether the model's thinking is valid only after the very request that led to it."""
        return bool(re.search(_BINDS_THINKING, self.name))

    def _adapt_history(self, request: ChatRequest) -> tuple[list[BaseMessage], int]:
        messages = request.messages
        if self._vendor and self._vendor.takes_user_after_result:
            messages = [message for message in messages if not is_filler(message)]
        origin = self._origin if self.takes_own_fields else "nobody"
        bound_tools = (request.tools or []) if self._binds_thinking else None
        return adapt_history(messages, origin, bound_tools)

    def _find_repair(self, error: Exception, request: ChatRequest) -> str | None:
        """Returns the key in `REPAIRS` that the error calls for, or raises `PictureRefused`."""
        status = getattr(error, "status_code", None)

        def says(pattern: str) -> bool:
            return bool(re.search(pattern, f"{status} {error}"[:5000], re.IGNORECASE))

        has_pictures = any(
            message.type == "human" and isinstance(message.content, list)
            for message in request.messages
        )
        may_be_pictures = has_pictures and not says(r"\btokens\b|context.(length|size|window)")
        is_bad = says("image") and says(f"{_BAD_PICTURE}|{_TOO_MANY_PICTURES}")
        if may_be_pictures and (status == 413 or (status in (400, 415, 422, 500) and is_bad)):
            refusal = f"the server's refusal ({summarise(error, self.generator)})"
            raise PictureRefused(refusal, are_too_many=says(_TOO_MANY_PICTURES)) from error
        if status not in (400, 404, 405, 415, 422, 500, 501):
            return None
        if self.other_api and says(self.other_api.error_pattern):
            return "other_api"
        if may_be_pictures and says(r"image|vision|multi-?modal|must be a string"):
            return "no_pictures"
        is_streamed = request.on_delta or request.is_public
        if status != 500 and is_streamed and says(r"(?<![a-z])stream"):
            return "no_stream"
        sent_back = {
            re.escape(key) for message in request.messages for key in message.additional_kwargs
        }
        if "reasoning_content" in sent_back:
            sent_back.add("'reasoning'")  # Groq's name for it.
        is_unwanted = says(r"unsupported|not (permitted|allowed)|unknown|unrecognized|unexpected")
        if self.takes_own_fields and is_unwanted and any(map(says, sent_back)):
            return "no_reasoning"
        is_stale = says(r"(invalid|corrupt\w*)\W+(\w+\W+)?(signature|encrypted.content)")
        if is_stale and any(ORIGIN in message.response_metadata for message in request.messages):
            return "stale_reasoning"
        return None
