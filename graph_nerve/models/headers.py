"""The config file's `headers` for a gateway. They are read on connecting, and never stored."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from graph_nerve.core.errors import SetupError, UsageError
from graph_nerve.core.secret_rule import could_be_secret, find_secrets
from graph_nerve.models.generators import expand_alias
from graph_nerve.models.providers import Generator
from graph_nerve.spec.references import MissingVariables, fill, find_references
from graph_nerve.spec.user_config import read_user_config


def headers_for(generator: Generator) -> dict[str, str]:
    """Returns the generator's headers, filled in. Raises `SetupError` if one can't be sent."""
    headers = {}
    for name, template in _templates_for(generator).items():
        subject = f"{generator.text}: the header {name} in the config file"
        if generator.provider.client in ("langchain", "local", "replay"):
            raise SetupError(f"{subject} can't be sent by this provider: take it out")
        try:
            value = fill(template, os.environ, braces=True).strip()
        except MissingVariables as missing:
            raise SetupError(f"{subject} needs {missing.names[0]}: set that variable") from None
        if not (value.isascii() and value.isprintable()):
            raise SetupError(f"{subject} holds characters that no header can: correct its value")
        headers[name] = value
    return headers


def header_hook(generator: Generator) -> Callable[[Any], None]:
    """Returns a request hook for httpx or httpx2, which gives the headers to this server only."""
    headers = headers_for(generator)

    def set_headers(request: Any) -> None:
        url = request.url
        own = type(url)(generator.url)
        is_own_server = (url.scheme, url.host, url.port) == (own.scheme, own.host, own.port)
        for name, value in headers.items():
            if is_own_server:
                request.headers[name] = value
            else:  # A redirect copies the headers of the request before it.
                request.headers.pop(name, None)

    return set_headers


def header_variables() -> set[str]:
    """Returns the variables that any generator's headers use. They are treated as keys."""
    names: set[str] = set()
    with suppress(UsageError):  # A stored run can be read whatever the config file holds.
        for headers in read_user_config().headers.values():
            for template in headers.values():
                names |= {used.name.lower() for used in find_references(template, braces=True)}
    return {name for name in os.environ if name.lower() in names}


def header_secrets(generator: Generator) -> list[tuple[str, str]]:
    """Returns the named secrets that a server may quote, even those written out in the file."""
    values = {name: os.environ[name].strip() for name in header_variables()}
    secrets = [(name, value) for name, value in values.items() if could_be_secret(value)]
    with suppress(UsageError):
        for name, template in _templates_for(generator).items():
            if not any(find_references(template, braces=True)):
                secrets += find_secrets(name, template)
    return secrets


def _templates_for(generator: Generator) -> dict[str, str]:
    templates: dict[str, str] = {}
    for name, headers in read_user_config().headers.items():
        if expand_alias(name) == generator.text:
            templates |= headers
    return templates
