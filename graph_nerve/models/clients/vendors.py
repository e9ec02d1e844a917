"""Setting up the client of each vendor's API. Each library is imported only when it is used."""

import os
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, SystemMessage
from pydantic import SecretStr

from graph_nerve.core.schemas import Schema, needs_unnamed_keys
from graph_nerve.core.settings import Settings
from graph_nerve.machine.network import make_transport
from graph_nerve.models.clients.chat_model import ChatModel
from graph_nerve.models.faults import Unsent
from graph_nerve.models.headers import header_hook
from graph_nerve.models.model import ChatRequest, Client
from graph_nerve.models.providers import Generator

_CACHED = {"type": "ephemeral"}
# Any value keeps an async client, and its copy of the certificates, from being made.
_SYNCHRONOUS: dict[str, Any] = {"async_client": "unused", "max_retries": 0}
_this_thread = threading.local()


def timeout_of(generator: Generator, settings: Settings) -> float:
    return settings.request_timeout or generator.provider.request_timeout


def without_none(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def openai_sdk(generator: Generator, timeout: float) -> Any:
    import httpx2
    import openai

    route = make_transport(httpx2.HTTPTransport, generator.url)
    key = generator.key()
    key_header = generator.provider.key_header
    own_headers = {key_header: key} if key_header else {}
    # What the SDK reads from OPENAI_* variables goes only where OpenAI's key may go.
    is_openais = generator.provider.price_id == "openai" and generator.is_vendors
    if not is_openais:
        needed = {"Authorization": f"Bearer {key}", **own_headers}
        own_headers |= _override_variable("OPENAI_CUSTOM_HEADERS", openai.omit, needed)
    sdk = openai.OpenAI(
        api_key=key,
        base_url=generator.url,
        timeout=timeout,
        max_retries=0,
        default_headers=own_headers,
        http_client=openai.DefaultHttpxClient(
            transport=route, event_hooks={"request": [header_hook(generator)]}
        ),
    )
    if not is_openais:
        sdk.organization = sdk.project = None
    return sdk


def _override_variable(variable: str, omit: object, own: Mapping[str, str]) -> dict[str, Any]:
    """Returns `default_headers` that override those which an SDK reads from `variable`.

    They may hold secrets, so each is omitted. One that requests need gets its `own` value back.
    """
    needed = {"accept": "application/json", "content-type": "application/json"}
    needed |= {name.lower(): value for name, value in own.items()}
    lines = os.environ.get(variable, "").split("\n")
    names = [line.partition(":")[0].strip() for line in lines if ":" in line]
    return {name: needed.get(name.lower(), omit) for name in names}


def completions(generator: Generator, settings: Settings, engine_key: str = "") -> Client:
    from graph_nerve.models.clients.completions import Completions, Endpoint

    endpoint = Endpoint(generator, timeout_of(generator, settings), engine_key)
    provider = generator.provider
    parameters = without_none(
        model=generator.model or endpoint.first_model(),
        temperature=settings.temperature,
        reasoning_effort=settings.reasoning_effort,
        **{provider.max_tokens_field: settings.max_output_tokens},
    )
    if generator.model.startswith(provider.caches_on_request):
        parameters["cache_control"] = _CACHED
    return Completions(endpoint, provider, parameters)


def responses(generator: Generator, settings: Settings) -> ChatModel:
    sdk = openai_sdk(generator, timeout_of(generator, settings))
    from langchain_openai import ChatOpenAI

    from graph_nerve.models.clients.completions import Endpoint
    from graph_nerve.models.clients.responses import PlainResponses

    sdk.responses = PlainResponses(sdk)
    chat = ChatOpenAI(
        model=generator.model or Endpoint(generator, sdk.timeout).first_model(),
        api_key=SecretStr(sdk.api_key),
        root_client=sdk,
        client=sdk.chat.completions,
        use_responses_api=True,
        output_version="responses/v1",
        store=False,  # So the reasoning must come back with the reply, encrypted.
        include=["reasoning.encrypted_content"],
        temperature=settings.temperature,
        reasoning_effort=settings.reasoning_effort,
        max_completion_tokens=settings.max_output_tokens,
        **_SYNCHRONOUS,
    )

    def keywords(request: ChatRequest) -> dict[str, Any]:
        form = {"type": "json_schema", "name": "reply", "schema": request.schema, "strict": False}
        body = {"prompt_cache_key": request.cache_key, **request.options}
        if request.schema:
            body["text"] = {"format": form, **(body.get("text") or {})}
        return {"extra_body": body}

    return ChatModel(chat, keywords)


class Anthropic(ChatModel):
    """The client of Anthropic's Messages API."""

    def __call__(self, request: ChatRequest) -> AIMessage:
        """Gives the system prompt a cache mark of its own, which outlasts a cut of the history."""
        first, *rest = request.messages
        if first.type == "system":
            first = SystemMessage([{"type": "text", "text": first.text, "cache_control": _CACHED}])
        _this_thread.has_sent = False
        try:
            return super().__call__(replace(request, messages=[first, *rest]))
        except (ValueError, TypeError) as error:  # A garbled reply raises the same classes.
            if _this_thread.has_sent:
                raise
            raise Unsent(error) from error


def _note_sending(request: object) -> None:
    _this_thread.has_sent = True


def anthropic(generator: Generator, settings: Settings) -> ChatModel:
    key = generator.key()
    import httpx2
    from anthropic import Anthropic as AnthropicSdk
    from anthropic import omit
    from langchain_anthropic import ChatAnthropic

    connection: dict[str, Any] = {
        "base_url": generator.url.rstrip("/").removesuffix("/v1"),  # The SDK adds it.
        "api_key": key,
        "timeout": timeout_of(generator, settings),
        "max_retries": 0,
        "http_client": httpx2.Client(
            transport=make_transport(httpx2.HTTPTransport, generator.url),
            event_hooks={"request": [_note_sending, header_hook(generator)]},
        ),
    }
    if not generator.is_vendors:
        own_headers = {"X-Api-Key": key, "anthropic-version": "2023-06-01"}
        headers = _override_variable("ANTHROPIC_CUSTOM_HEADERS", omit, own_headers)
        connection = {"client": AnthropicSdk(**connection, default_headers=headers)}
    effort = settings.reasoning_effort
    chat = ChatAnthropic(
        **connection,
        **without_none(
            model=generator.model,
            temperature=settings.temperature,
            max_tokens=settings.max_output_tokens,
            thinking={"type": "disabled"} if effort == "none" else None,
            reasoning_effort={"none": None, "minimal": "low"}.get(effort or "", effort),
        ),
    )
    if not (settings.max_output_tokens or (chat.profile or {}).get("max_output_tokens")):
        chat.max_tokens = 16_384  # LangChain would give a model that it doesn't know 4,096.

    def keywords(request: ChatRequest) -> dict[str, Any]:
        body = dict(request.options)
        typed = {}
        if request.schema:  # As an argument, it is merged with the effort.
            form = {"type": "json_schema", "schema": for_anthropic(request.schema)}
            typed["output_config"] = {"format": form, **(body.pop("output_config", None) or {})}
        return {"cache_control": _CACHED, **typed, "extra_body": body}

    return Anthropic(chat, keywords)


def for_anthropic(schema: Schema) -> Schema | None:
    """Fits a schema to Anthropic's rules: objects are closed, and bounds move into descriptions.

    Returns None if the result would rule out answers that the schema allows.
    """
    from anthropic import transform_schema

    try:
        return None if needs_unnamed_keys(schema) else transform_schema(schema)
    except (TypeError, ValueError):  # Some part of it allows any value.
        return None


def groq(generator: Generator, settings: Settings) -> ChatModel:
    key = generator.key()
    import httpx  # Our own code uses httpx2, but Groq's SDK refuses a client of any other class.
    from groq import Groq, omit
    from langchain_groq import ChatGroq

    headers = None
    if not generator.is_vendors:
        headers = _override_variable(
            "GROQ_CUSTOM_HEADERS", omit, {"Authorization": f"Bearer {key}"}
        )
    sdk = Groq(
        base_url=generator.url.rstrip("/").removesuffix("/openai/v1"),  # The SDK adds it.
        api_key=key,
        timeout=timeout_of(generator, settings),
        max_retries=0,
        default_headers=headers,
        http_client=httpx.Client(
            transport=make_transport(httpx.HTTPTransport, generator.url),
            event_hooks={"request": [header_hook(generator)]},
        ),
    )
    chat = ChatGroq(
        model=generator.model,
        api_key=SecretStr(key),
        client=sdk.chat.completions,
        reasoning_effort=settings.reasoning_effort,
        max_tokens=settings.max_output_tokens,
        **_SYNCHRONOUS,
    )
    # Left alone, the client sends a temperature of its own.
    temperature = omit if settings.temperature is None else settings.temperature

    def keywords(request: ChatRequest) -> dict[str, Any]:
        messages = [_groq_message(message, generator) for message in request.messages]
        return {"temperature": temperature, **in_body(request, {"messages": messages})}

    return ChatModel(chat, keywords)


def _groq_message(message: BaseMessage, generator: Generator) -> dict[str, Any]:
    """Writes a message with its reasoning, which LangChain renames and never sends back."""
    from graph_nerve.models.clients.completions import write_message

    fields = without_none(reasoning=message.additional_kwargs.get("reasoning_content"))
    message = message.model_copy(update={"additional_kwargs": fields})
    return write_message(message, generator.provider)


def in_body(request: ChatRequest, own: Mapping[str, Any]) -> dict[str, Any]:
    """Returns keywords that add `own` fields, the schema and the user's options to the body.

    The schema is no argument of its own, because the client would then raise on a bad reply.
    """
    body = dict(own)
    if request.schema:
        named = {"name": "reply", "schema": request.schema}
        body["response_format"] = {"type": "json_schema", "json_schema": named}
    return {"extra_body": {**body, **request.options}}
