"""Parsing a generator string. Its provider is built in, a plugin's, or a LangChain integration."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError

from graph_nerve.core.errors import UsageError
from graph_nerve.core.settings import UNCHOSEN
from graph_nerve.core.text import did_you_mean
from graph_nerve.machine.paths import expand_user
from graph_nerve.machine.plugins import load_plugin, plugin_names
from graph_nerve.models.providers import ANY_SERVER, PROVIDERS, Generator, Provider
from graph_nerve.spec.user_config import explain_unknown, read_user_config
from graph_nerve.spec.workflow import Runnable

Connected = TypeVar("Connected")
"""A model object, which a caller may pass in place of a generator string."""


def expand_alias(text: str) -> str:
    """Returns what an alias of the user's config file means. Any other text stays as it is."""
    if "://" in text:
        return text
    config = read_user_config()
    meaning = config.aliases.get(text.strip())
    if not meaning:
        return text
    if meaning.startswith(("local://", "replay://")):  # It may hold a path.
        return make_absolute(meaning, config.folder)
    return meaning


def parse_generator(text: str) -> Generator:
    text = expand_alias(text)
    scheme, separator, rest = text.strip().partition("://")
    scheme = scheme.lower()
    if not separator or not rest:
        raise UsageError(explain_unknown(text, read_user_config()))
    if scheme == "langchain":
        return _parse_langchain(text, rest)
    provider = PROVIDERS.get(scheme) or _plugin_provider(scheme)
    if provider is ANY_SERVER:
        return _parse_server(text, scheme, rest)
    return _parse_model(text, provider, rest)


def _parse_server(text: str, scheme: str, rest: str) -> Generator:
    """Parses `HOST:PORT/PATH#MODEL`."""
    address, _, model = rest.partition("#")
    if "@" in address:
        raise UsageError(
            "a server's address can't hold '@': write http://host:port/v1#model, "
            f"and put its key in {ANY_SERVER.keys[0]}"
        )
    address = address.rstrip("/")
    if "/" not in address:
        address += ANY_SERVER.path
    return Generator(text, ANY_SERVER, model, f"{scheme}://{address}")


def _parse_model(text: str, provider: Provider, rest: str) -> Generator:
    """Parses `MODEL` or `MODEL@HOST:PORT`."""
    model = rest
    address = ""
    hosted = re.fullmatch(r"(.+)@([\w.-]+|\[[\da-fA-F:]+\])(?::(\d+))?", rest)
    if hosted and provider.client not in ("local", "replay", "langchain"):
        model, host, port = hosted.groups()
        if not port:
            port = "11434" if provider.client == "ollama" else "443"
        scheme = "https" if port == "443" else "http"
        address = f"{scheme}://{host}:{port}{provider.path}"
    if not model.startswith("accounts/"):  # That is a full name at Fireworks.
        model = provider.model_prefix + model
    return Generator(text, provider, model, address)


def provider_name(text: str) -> str:
    """Returns the part of a generator that names its provider."""
    scheme, _, rest = text.partition("://")
    return f"{scheme}://{rest.partition(':')[0]}" if scheme == "langchain" else scheme


def make_absolute(text: str, folder: Path) -> str:
    """Makes any path in a generator absolute, so that it means the same on resume."""
    text = expand_alias(text)
    generator = parse_generator(text)
    client = generator.provider.client
    path = folder / expand_user(generator.model)
    if client == "replay" or (client == "local" and text != UNCHOSEN and path.exists()):
        return f"{client}://{path.absolute()}"
    return text


def choose_generator(tasklet: Runnable, generator: str | Connected | None) -> str | Connected:
    """Returns the caller's generator, else the tasklet's, the user's default or ours."""
    if generator is None and tasklet.generator:
        return make_absolute(tasklet.generator, tasklet.folder)
    chosen = generator or os.environ.get("NERVE_GENERATOR")
    if chosen:
        return make_absolute(chosen, Path()) if isinstance(chosen, str) else chosen
    user = read_user_config()
    return make_absolute(user.generator or UNCHOSEN, user.folder)


class _PluginRow(BaseModel, extra="forbid", defer_build=True):
    """What a provider plugin may say. Unlike `Provider`, it is public."""

    url: Annotated[str, Field(pattern=r"^https?://[^\s/@]+(/\S*)?$")] | None = None
    chat_model: Callable[..., Any] | None = None
    keys: tuple[str, ...] = ()
    price_id: str = ""
    context_window: Annotated[int, Field(ge=512)] = Provider.context_window


def _plugin_provider(scheme: str) -> Provider:
    installed = plugin_names("provider")
    if scheme not in installed:
        hint = did_you_mean(scheme, [*PROVIDERS, "langchain", *installed])
        raise UsageError(f"there is no provider '{scheme}': {hint}")
    found, label = load_plugin("provider", scheme)
    if not isinstance(found, dict) or bool(found.get("url")) == bool(found.get("chat_model")):
        raise UsageError(f"{label} is wrong: make it a dict with either 'url' or 'chat_model'")
    try:
        row = _PluginRow.model_validate(found)
    except ValidationError as error:
        problems = "; ".join(f"'{item['loc'][0]}': {item['msg']}" for item in error.errors())
        raise UsageError(f"{label} is wrong: {problems}") from None
    url = (row.url or "").rstrip("/")
    return Provider(
        url,
        row.keys,
        "langchain" if row.chat_model else "openai",
        path=urlsplit(url).path,
        context_window=row.context_window,
        price_id=row.price_id,
        chat_model=row.chat_model,
    )


def _parse_langchain(text: str, rest: str) -> Generator:
    """Parses `PROVIDER:MODEL`. The model's name is kept whole, with any `:`, `@` or `/`."""
    from graph_nerve.models import integrations  # It imports LangChain, which is slow.

    name, _, model = rest.partition(":")
    if not model or not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
        example = "langchain://bedrock_converse:amazon.nova-pro-v1:0"
        raise UsageError(f"'{text}' won't do: write langchain://PROVIDER:MODEL, like {example}")
    name = name.lower().replace("-", "_")
    vendor = integrations.vendor_of(name)
    provider = Provider(
        keys=tuple(sorted({*vendor.keys, *filter(vendor.is_key, os.environ)})),
        client="langchain",
        price_id=vendor.price_id,
        chat_model=partial(integrations.build, name),
        package=vendor.package,
    )
    return Generator(text, provider, model)
