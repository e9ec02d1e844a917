"""From a generator to a `Model`."""

import math
import ssl
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from graph_nerve.core.errors import GraphNerveError, needs_extra
from graph_nerve.core.settings import UNCHOSEN, Settings
from graph_nerve.machine.home import copies_folder
from graph_nerve.machine.network import import_despite_proxy
from graph_nerve.machine.stop import StopSignal
from graph_nerve.models.clients import vendors
from graph_nerve.models.clients.chat_model import ChatModel
from graph_nerve.models.faults import Unsent, classify
from graph_nerve.models.generators import parse_generator
from graph_nerve.models.headers import header_hook, headers_for
from graph_nerve.models.model import ChatRequest, Client, Model, OtherApi
from graph_nerve.models.prices import context_window_of
from graph_nerve.models.providers import Generator

GeneratorLike = str | BaseChatModel | Model
_DIALECTS: dict[str, Any] = {
    "chat-ollama": "ollama",
    "openai-chat": "openai",
    "groq-chat": "openai",
}
_OLLAMA_LEVELS = {"none": False, "minimal": "low", "xhigh": "high"}


def name_of(generator: GeneratorLike) -> str:
    if isinstance(generator, BaseChatModel):
        return type(generator).__name__
    return generator if isinstance(generator, str) else generator.name


class ModelPool:
    """The models of a run, or of a batch of runs. Each is connected on its first use."""

    def __init__(self, settings: Settings, concurrency: int = 1) -> None:
        """`concurrency` is how many runs use it at once."""
        self._settings, self._concurrency = settings, concurrency
        self._connecting = threading.Lock()
        self._models: dict[object, Model] = {}

    def get(self, generator: GeneratorLike, stop: StopSignal) -> Model:
        if isinstance(generator, Model):
            return generator
        identity = generator if isinstance(generator, str) else id(generator)

        def connect_once() -> Model:
            with self._connecting:
                if identity not in self._models:
                    self._models[identity] = connect(generator, self._settings, self._concurrency)
                return self._models[identity]

        if identity in self._models or threading.current_thread() is threading.main_thread():
            return self._models.get(identity) or connect_once()
        # Ctrl-C reaches only the main thread, and a download may take minutes.
        return stop.run_with_timeout(math.inf, connect_once)


def connect(source: str | BaseChatModel, settings: Settings, concurrency: int = 1) -> Model:
    if not isinstance(source, str):
        return _callers_own(source, settings)
    generator = parse_generator(source)
    headers_for(generator)  # It raises for a provider that would leave them out.
    connectors: dict[str, Callable[[Generator, Settings], Model]] = {
        "openai": _openai,
        "anthropic": _anthropic,
        "groq": _groq,
        "ollama": _ollama,
        "local": partial(_local, concurrency=concurrency),
        "replay": _replay,
        "langchain": _langchain,
    }
    try:
        return connectors[generator.provider.client](generator, settings)
    except GraphNerveError:
        raise
    except Exception as error:
        cause = Unsent(error) if isinstance(error, ValueError | TypeError) else error
        raise classify(cause, generator.text, generator) from error


def _callers_own(chat: BaseChatModel, settings: Settings) -> Model:
    """Wraps a LangChain chat model that the caller built."""
    dialect = _DIALECTS.get(chat._llm_type)

    def keywords(request: ChatRequest) -> dict[str, Any]:
        if dialect == "openai":
            return vendors.in_body(request, getattr(chat, "extra_body", None) or {})
        if dialect == "ollama" and request.schema:
            return {"format": request.schema, **request.options}
        return dict(request.options)

    own_window = getattr(chat, "num_ctx", None) or (chat.profile or {}).get("max_input_tokens")
    usual_window = 4096 if dialect == "ollama" else 32_768
    window = settings.context_window or own_window or usual_window
    return Model(name_of(chat), ChatModel(chat, keywords), window, dialect=dialect)


def _hosted(generator: Generator, settings: Settings, client: Client) -> Model:
    """Looks the model up in LangChain's profiles and the price list, as each has its gaps."""
    profile = (client.chat.profile if isinstance(client, ChatModel) else None) or {}
    window = (
        settings.context_window
        or profile.get("max_input_tokens")
        or context_window_of(generator)
        or generator.provider.context_window
    )
    model = Model(generator.text, client, window, dialect="openai", generator=generator)
    model.has_vision = profile.get("image_inputs", True)
    return model


def _openai(generator: Generator, settings: Settings) -> Model:
    if generator.url.startswith("https://api.openai.com"):
        return _hosted(generator, settings, vendors.responses(generator, settings))
    # Other servers often lack the Responses API, so it is used only once an error names it.
    model = _hosted(generator, settings, vendors.completions(generator, settings))
    responses = cache(partial(vendors.responses, generator, settings))
    model.other_api = OtherApi(r"/responses|Responses API", responses)
    return model


def _anthropic(generator: Generator, settings: Settings) -> Model:
    model = _hosted(generator, settings, vendors.anthropic(generator, settings))
    model.dialect = None
    model.takes_output = lambda schema: bool(vendors.for_anthropic(schema))
    if generator.address:  # A gateway may have only the OpenAI-compatible endpoint.
        compatible = cache(partial(vendors.completions, generator, settings))
        model.other_api = OtherApi(r"(?s)\A40[45](?!.*model)", compatible)
    return model


def _groq(generator: Generator, settings: Settings) -> Model:
    return _hosted(generator, settings, vendors.groq(generator, settings))


def _langchain(generator: Generator, settings: Settings) -> Model:
    from graph_nerve.models.clients.integration import Integration

    return replace(_hosted(generator, settings, Integration(generator, settings)), dialect=None)


def _ollama(generator: Generator, settings: Settings) -> Model:
    import_despite_proxy("ollama")
    from graph_nerve.models.clients.ollama import Ollama, http_client

    timeout = vendors.timeout_of(generator, settings)
    chat = Ollama(
        model=generator.model,
        http=http_client(generator.url, generator.find_key(), timeout, header_hook(generator)),
        temperature=settings.temperature,
        num_predict=settings.max_output_tokens,
        # These are for LangChain's own clients, which we never use, so they load no certificates.
        client_kwargs={"trust_env": False, "verify": ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)},
    )
    facts = chat.facts()
    info = facts.get("model_info") or {}
    longest = next((info[key] for key in info if key.endswith(".context_length")), None)
    least = generator.provider.context_window
    window = settings.context_window or max(chat.served_window(facts), least)
    chat.num_ctx = min(window, longest or window)
    effort = settings.reasoning_effort
    think = {"think": _OLLAMA_LEVELS.get(effort, effort)} if effort else {}
    client = ChatModel(
        chat, lambda request: {"format": request.schema, "fields": {**think, **request.options}}
    )
    abilities = facts.get("capabilities") or ("tools", "vision")  # An old server lists none.
    return Model(
        generator.text,
        client,
        chat.num_ctx,
        has_tools="tools" in abilities,
        has_vision="vision" in abilities,
        dialect="ollama",
        generator=generator,
    )


def _local(generator: Generator, settings: Settings, concurrency: int) -> Model:
    window = settings.context_window or generator.provider.context_window
    with needs_extra("local", "without -G naming another model, the embedded one"):
        from graph_nerve.models.local.client import EngineClient
        from graph_nerve.models.local.default import choose_default
        from graph_nerve.models.local.engine import engine_for
        from graph_nerve.models.local.weights import gguf_file

        if generator.text == UNCHOSEN:
            # A model that fails to load with a huge window may still be the right default.
            trial_window = min(window, generator.provider.context_window)

            def try_loading(candidate: str) -> None:
                engine_for(gguf_file(parse_generator(candidate).model), trial_window, concurrency)

            generator = parse_generator(choose_default(try_loading))
        engine = engine_for(gguf_file(generator.model), window, concurrency)
    # A request may have to wait while the engine reads the others.
    timeout = generator.provider.request_timeout * concurrency
    generator = replace(generator, provider=replace(generator.provider, request_timeout=timeout))
    served = replace(generator, model="local", address=f"{engine.url}/v1")
    client = EngineClient(engine, vendors.completions(served, settings, engine.key), settings)
    return Model(
        generator.text,
        client,
        min(window, client.context_window),
        has_tools=client.has_tools,
        dialect="llama.cpp",
        generator=generator,
        opens_calls=client.notation is not None,
        has_vision=False,
    )


def _replay(generator: Generator, settings: Settings) -> Model:
    from graph_nerve.models.replay import Replay

    file = Path(generator.model)
    name = generator.text
    copies = copies_folder()
    if file.is_relative_to(copies):
        # Requests are counted by model name, so the name must not depend on a worker's folder.
        name = f"replay://{Path(*file.relative_to(copies).parts[1:])}"
    replay = Replay.of(file)
    model = scripted_model(replay, generator.text, settings)
    return replace(model, name=name, is_recording=replay.is_recording)


def scripted_model(script: BaseChatModel, name: str, settings: Settings) -> Model:
    generator = parse_generator(name)
    window = settings.context_window or generator.provider.context_window
    return Model(name, ChatModel(script, lambda request: {}), window, generator=generator)
