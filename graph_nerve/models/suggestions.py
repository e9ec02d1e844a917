"""Looking for the models that a user has at hand: a running Ollama, and providers with a key."""

import os
from collections.abc import Iterator
from contextlib import suppress

import httpx2

from graph_nerve.core.errors import GraphNerveError
from graph_nerve.machine.network import make_transport
from graph_nerve.models.generators import parse_generator, provider_name
from graph_nerve.models.providers import PROVIDERS


def suggest_generators(chosen: str) -> Iterator[tuple[str, str]]:
    """Yields what was found, and a generator for it. It leaves out the provider of `chosen`."""
    seen = [PROVIDERS.get(provider_name(chosen))]
    for scheme, provider in PROVIDERS.items():
        if provider in seen:
            continue
        seen.append(provider)
        set_keys = [name for name in provider.keys if os.environ.get(name)]
        if provider.client == "ollama":
            models = _list_ollama_models()
            if models:
                yield f"Ollama is running, with {', '.join(models)}", f"ollama://{models[0]}"
        elif set_keys and (provider.url or provider.url_variable):
            yield f"{set_keys[0]} is set", f"{scheme}://{provider.example_model}"


def _list_ollama_models() -> list[str]:
    url = parse_generator("ollama://any").url
    faults = (
        httpx2.HTTPError,
        httpx2.InvalidURL,
        GraphNerveError,
        ValueError,
        LookupError,
        TypeError,
    )
    with (
        suppress(*faults),  # Nothing listens there, or something else does.
        httpx2.Client(transport=make_transport(httpx2.HTTPTransport, url), timeout=2) as client,
    ):
        models = client.get(f"{url}/api/tags").raise_for_status().json()["models"]
        names = [str(model["name"]) for model in models]
        # The list doesn't say which can chat, so those that look like embedders go last.
        return sorted(names, key=lambda name: "embed" in name)
    return []
