"""Parsing a generator string. Its provider is built in, a plugin's, or a LangChain integration."""

import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError

from graph_nerve.core.errors import UsageError
from graph_nerve.core.settings import UNCHOSEN
from graph_nerve.core.text import did_you_mean
from graph_nerve.machine.paths import expand_user
from graph_nerve.machine.plugins import load_plugin, plugin_names
from graph_nerve.models.providers import ANY_SERVER, PROVIDERS, Generator, Provider
from graph_nerve.spec.user_config import explain_unknown, read_user_config


def expand_alias(text: str) -> str:
    """Returns what an alias of the user's config file means. Any other text stays as it is."""
    if "://" in text or not (meaning := (config := read_user_config()).aliases.get(text.strip())):
        return text
    may_be_path = meaning.startswith(("local://", "replay://"))
    return make_absolute(meaning, config.folder) if may_be_path else meaning


def parse_generator(text: str) -> Generator:
    text = expand_alias(text)
    scheme, separator, rest = text.strip().partition("://")
    scheme = scheme.lower()
    if not separator or not rest:
        raise UsageError(explain_unknown(text, read_user_config()))
    if scheme == "langchain":
        return langchain_generator(text, rest)
    provider = PROVIDERS.get(scheme) or _find_plugin(scheme)
    if provider is ANY_SERVER:
        address, _, model = rest.partition("#")
        if "@" in address:
            raise UsageError(
                "a server's address can't hold '@': write http://host:port/v1#model, "
                f"and put its key in {provider.keys[0]}"
            )
        path = "" if "/" in address.rstrip("/") else provider.path
        return Generator(text, provider, model, f"{scheme}://{address.rstrip('/')}{path}")
    address = ""
    hosted = re.fullmatch(r"(.+)@([\w.-]+|\[[\da-fA-F:]+\])(?::(\d+))?", rest)
    if hosted and provider.client not in ("local", "replay", "langchain"):
        rest, host, port = hosted.groups()
        port = port or ("11434" if provider.client == "ollama" else "443")
        address = f"{'https' if port == '443' else 'http'}://{host}:{port}{provider.path}"
    prefix = "" if rest.startswith("accounts/") else provider.model_prefix
    return Generator(text, provider, prefix + rest, address)


def _find_plugin(scheme: str) -> Provider:
    if scheme not in (installed := plugin_names("provider")):
        hint = did_you_mean(scheme, [*PROVIDERS, "langchain", *installed])
        raise UsageError(f"there is no provider '{scheme}': {hint}")
    return plugin_provider(scheme)


def provider_name(text: str) -> str:
    """Returns the part of a generator that names its provider."""
    scheme, _, rest = text.partition("://")
    return f"{scheme}://{rest.partition(':')[0]}" if scheme == "langchain" else scheme


def make_absolute(text: str, folder: Path) -> str:
    """Makes any path in a generator absolute, so that it means the same on resume."""
    generator = parse_generator(text := expand_alias(text))
    client, path = generator.provider.client, folder / expand_user(generator.model)
    if client == "replay" or (client == "local" and text != UNCHOSEN and path.exists()):
        return f"{client}://{path.absolute()}"
    return text


class _Row(BaseModel, extra="forbid", defer_build=True):
    """What a provider plugin may say. Unlike `Provider`, it is public."""

    url: Annotated[str, Field(pattern=r"^https?://[^\s/@]+(/\S*)?$")] | None = None
    chat_model: Callable[..., Any] | None = None
    keys: tuple[str, ...] = ()
    price_id: str = ""
    context_window: Annotated[int, Field(ge=512)] = Provider.context_window


def plugin_provider(scheme: str) -> Provider:
    found, label = load_plugin("provider", scheme)
    if not isinstance(found, dict) or bool(found.get("url")) == bool(found.get("chat_model")):
        raise UsageError(f"{label} is wrong: make it a dict with either 'url' or 'chat_model'")
    try:
        row = _Row.model_validate(found)
    except ValidationError as error:
        problems = "; ".join(f"'{one['loc'][0]}': {one['msg']}" for one in error.errors())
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


def langchain_generator(text: str, rest: str) -> Generator:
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
