"""Rows of the provider table that come from outside: a plugin's, or a LangChain integration's."""

import os
import re
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import BaseModel, Field, ValidationError

from graph_nerve.core.errors import UsageError
from graph_nerve.machine.plugins import load_plugin
from graph_nerve.models import integrations
from graph_nerve.models.providers import Generator, Provider


class _Row(BaseModel, extra="forbid"):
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
