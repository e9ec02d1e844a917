"""Trying the model, the store and the sandbox, and looking for other models to suggest.

Each check says what works, or raises with the cure.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from pathlib import Path

import httpx2
from langchain_core.messages import HumanMessage

from graph_nerve.actions.sandbox.bubblewrap import require_support
from graph_nerve.actions.sandbox.policy import Sandbox
from graph_nerve.core.errors import GraphNerveError, needs_extra
from graph_nerve.core.settings import UNCHOSEN, Settings
from graph_nerve.machine.home import data_folder
from graph_nerve.machine.network import make_transport
from graph_nerve.machine.paths import expand_user
from graph_nerve.models.connect import connect
from graph_nerve.models.generators import parse_generator, provider_name
from graph_nerve.models.model import ChatRequest, NeedsRepair
from graph_nerve.models.providers import PROVIDERS
from graph_nerve.store.runs import open_store
from graph_nerve.views.text import format_count


class Untried(Exception):
    """Nothing is known to be wrong, but a real try would cost too much."""


def check_model(name: str) -> str:
    """Sends one short request, since only that proves the address, the key and the model's name."""
    generator = parse_generator(name)
    if generator.provider.client == "local":
        raise Untried(_describe_embedded(name))
    model = connect(name, Settings(request_timeout=60))
    if generator.provider.client == "replay":
        return f"{name} is a script that can be read"
    request = ChatRequest([HumanMessage("Reply with the word OK.")], 0)
    try:
        model.send(request)
    except NeedsRepair as repair:
        model.with_repairs([str(repair)]).send(request)
    return f"{name} answers, with a context of {model.context_window:,} tokens"


def _describe_embedded(name: str) -> str:
    with needs_extra("local", "the embedded model"):
        from graph_nerve.models.local.default import remembered_default
        from graph_nerve.models.local.weights import is_cached

        import_module("xllamacpp")
    if name == UNCHOSEN:
        name = remembered_default() or UNCHOSEN
    weights = parse_generator(name).model
    if name != UNCHOSEN and (expand_user(weights).exists() or is_cached(weights)):
        return f"the engine and {name} are here; `graph-nerve run demo` starts the default model"
    return "the engine is here, but the weights are not: the first run tries to fetch them"


def check_store() -> str:
    with open_store() as store:
        [(count,)] = store.database.execute("SELECT count(*) FROM runs")
    tempfile.TemporaryFile(dir=data_folder()).close()
    where = "PostgreSQL" if os.environ.get("GRAPH_NERVE_DB") else data_folder() / "runs.db"
    return f"{where} holds {format_count(count, 'run')}"


def check_sandbox() -> str:
    with tempfile.TemporaryDirectory() as folder:
        require_support(
            Sandbox.build(Path(folder), (), network=False, write=(), hide=(), named=(), secrets=())
        )
    return "bubblewrap works here"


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
