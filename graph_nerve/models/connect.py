"""From a generator to a `Model`. Each client is imported only when it is used."""

from pathlib import Path
from typing import Any

import httpx
from langchain_core.language_models import BaseChatModel
from pydantic import SecretStr

from graph_nerve.core.errors import SetupError, needs_extra
from graph_nerve.core.home import copies_folder
from graph_nerve.core.imports import uncollected
from graph_nerve.core.settings import Settings
from graph_nerve.models.faults import classify
from graph_nerve.models.model import Model
from graph_nerve.models.providers import Generator, parse_generator

GeneratorLike = str | BaseChatModel | Model
_DIALECTS: dict[str, Any] = {
    "chat-ollama": "ollama",
    "openai-chat": "openai",
    "groq-chat": "openai",
}


def name_of(generator: GeneratorLike) -> str:
    if isinstance(generator, BaseChatModel):
        return type(generator).__name__
    return generator if isinstance(generator, str) else generator.name


def connect(source: str | BaseChatModel, settings: Settings) -> Model:
    if not isinstance(source, str):
        known = getattr(source, "num_ctx", None) or (source.profile or {}).get("max_input_tokens")
        dialect = _DIALECTS.get(source._llm_type)
        window = settings.context_window or known or (4096 if dialect == "ollama" else 32_768)
        return Model(name_of(source), source, window, dialect=dialect)
    generator = parse_generator(source)
    window = settings.context_window or generator.provider.context_window
    connector = {"openai": _openai, "groq": _groq, "ollama": _ollama, "local": _local}.get(
        generator.provider.client, _replay
    )
    return connector(generator, settings, window)


def _timeout(generator: Generator, settings: Settings) -> float:
    return settings.request_timeout or generator.provider.request_timeout


def _openai_chat(model: str, url: str, key: str, timeout: float, settings: Settings) -> Any:
    with uncollected():
        from graph_nerve.models.openai import OpenAI

    return OpenAI(
        model=model,
        base_url=url or None,
        api_key=SecretStr(key),
        timeout=timeout,
        max_retries=0,
        temperature=settings.temperature,
        disable_streaming=True,
        use_responses_api=False if url else None,  # Compatible servers often lack that API.
    )


def _openai(generator: Generator, settings: Settings, window: int) -> Model:
    key = generator.key()
    name = generator.model or _first_model(generator, key)
    chat = _openai_chat(name, generator.url, key, _timeout(generator, settings), settings)
    generator.confine(chat.root_client)
    return Model(generator.text, chat, window, dialect="openai", generator=generator)


def _first_model(generator: Generator, key: str) -> str:
    try:
        listing = httpx.get(f"{generator.url}/models", headers={"Authorization": f"Bearer {key}"})
        return str(listing.json()["data"][0]["id"])
    except httpx.InvalidURL as error:
        raise SetupError(f"{generator.text}: check the address ({error})") from None
    except (httpx.HTTPError, ValueError, LookupError, TypeError):
        return "default"  # A server with one model takes any name; others say what is wrong.


def _groq(generator: Generator, settings: Settings, window: int) -> Model:
    key = generator.key()
    with uncollected():
        from graph_nerve.models.groq import Groq

    chat = Groq(
        model=generator.model,
        base_url=generator.url.rstrip("/").removesuffix("/openai/v1"),  # The SDK adds it.
        api_key=SecretStr(key),
        timeout=_timeout(generator, settings),
        max_retries=0,
        disable_streaming=True,
    )
    chat.chosen_temperature = settings.temperature
    return Model(generator.text, chat, window, dialect="openai", generator=generator)


def _ollama(generator: Generator, settings: Settings, window: int) -> Model:
    from graph_nerve.models.ollama import Ollama

    try:
        chat = Ollama(
            model=generator.model,
            base_url=generator.url,
            temperature=settings.temperature,
            disable_streaming=True,
            client_kwargs={"timeout": _timeout(generator, settings)},
        )
        has_tools, longest = chat.abilities()
    except Exception as error:
        raise classify(error, generator.text, generator) from error
    # Always sent: past its own small default, Ollama cuts the prompt without a word.
    chat.num_ctx = min(window, longest or window)
    return Model(generator.text, chat, chat.num_ctx, has_tools, "ollama", generator)


def _local(generator: Generator, settings: Settings, window: int) -> Model:
    with needs_extra("local", "without -G naming another model, the embedded one"):
        from graph_nerve.models.local.engine import engine_for
        from graph_nerve.models.local.weights import gguf_file

        engine = engine_for(gguf_file(generator.model), window)
    timeout = _timeout(generator, settings)
    chat = _openai_chat("local", f"{engine.url}/v1", engine.key, timeout, settings)
    has_tools, opening, longest = engine.abilities()
    window = min(window, longest)
    chat.max_tokens = settings.max_output_tokens
    name, load_prompt = generator.text, engine.load_prompt
    return Model(name, chat, window, has_tools, "llama.cpp", generator, load_prompt, opening)


def _replay(generator: Generator, settings: Settings, window: int) -> Model:
    from graph_nerve.models.replay import Replay

    file, name = Path(generator.model), generator.text
    if file.is_relative_to(copies := copies_folder()):
        # A script's place is counted under its name, which must be the same on every worker.
        name = f"replay://{Path(*file.relative_to(copies).parts[1:])}"
    return Model(name, Replay.of(file), window, generator=generator)
