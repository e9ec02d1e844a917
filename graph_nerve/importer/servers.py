"""Converting what an agent connects to: its model and its MCP servers."""

import re
import shlex
from contextlib import suppress
from typing import Any
from urllib.parse import parse_qsl

from graph_nerve.core.errors import UsageError
from graph_nerve.importer.source import Source, items_in, mapping_in, text_in
from graph_nerve.importer.templates import escape
from graph_nerve.models.generators import parse_generator
from graph_nerve.models.providers import PROVIDERS
from graph_nerve.spec.document import Bare, Mapping, parse_scalars

_SCHEMES = {
    "ollama_chat": "ollama",
    "fireworks_ai": "fireworks",
    "nvidia_nim": "nim",
    "huggingface": "hf",
}
_LIKE_OPENAI = ("openai", "hosted_vllm", "lm_studio", "litellm_proxy")
_TIMEOUTS = ("session_timeout", "timeout", "read_timeout")


def convert_generator(source: Source, section: Mapping) -> dict[str, Any]:
    """Returns `generator` and `model_options` for LiteLLM's `provider/model?name=value`."""
    written = text_in(section, "generator").strip()
    if not written:
        return {}
    place = section.places["generator"]
    name, _, query = written.partition("?")
    provider, _, model = name.partition("/")
    scheme = _SCHEMES.get(provider, provider)
    options = dict(parse_qsl(query))
    base = options.pop("api_base", "").rstrip("/")
    host = re.fullmatch(r"http://([\w.-]+:\d+)", base)
    generator = ""
    if options.pop("api_key", None):
        source.todo(place, "api_key is left out: put it in the provider's key variable")
    if base and provider in _LIKE_OPENAI:
        generator = f"{base}#{model}"
        source.changed(place, "this server gets its key from GRAPH_NERVE_API_KEY")
    elif scheme == "ollama" and host:
        generator = f"ollama://{model}@{host[1]}"
    elif not base and scheme in PROVIDERS and scheme not in ("local", "replay"):
        generator = f"{scheme}://{model}"
    with suppress(UsageError):
        if model and "$" not in written and parse_generator(generator):
            typed = {key: parse_scalars(Bare(value)) for key, value in options.items()}
            return {"generator": generator, "model_options": typed}
    source.todo(place, f"the generator {name} is left out, so the default would run: set another")
    return {}


def convert_servers(source: Source) -> dict[str, dict[str, Any]]:
    servers = mapping_in(source.data, "mcp")
    return {name: _convert_server(source, mapping_in(servers, name)) for name in servers}


def _convert_server(source: Source, server: Mapping) -> dict[str, Any]:
    converted: dict[str, Any]
    url = text_in(server, "url")
    if url:
        source.note_unknown(server, ("url", "headers", *_TIMEOUTS))
        headers = mapping_in(server, "headers")
        converted = {
            "type": "http" if url.startswith("stream://") else "sse",
            "url": escape(re.sub("^stream://", "http://", url)),
            "headers": {name: escape(text_in(headers, name)) for name in headers},
        }
    else:
        source.note_unknown(server, ("command", "args", "env", *_TIMEOUTS))
        program = text_in(server, "command") or "python"
        env = mapping_in(server, "env")
        words = [program, *(word for word, _ in items_in(server, "args", str))]
        source.needed.update(filter(None, map(source.beside, words)))
        converted = {
            "command": escape(shlex.join(words)),
            "env": {name: _convert_env(source, env, name) for name in env},
        }
        if "nerve" in words and "serve" in words:
            cure = "import that agent too, and name it in an action's 'tasklet'"
            source.todo(server.place, f"this server is still run by Nerve: {cure}")
    if "{{" in str(converted):
        source.todo(server.place, "a {{ tag }} in this server stays as text: write $NAME instead")
    for key in _TIMEOUTS:
        if key == "session_timeout" and server.get(key):
            converted["timeout"] = parse_scalars(server[key])
        elif key in server:
            text = f"'{key}' is left out: a server has one 'timeout', for its start and each call"
            source.todo(server.places[key], text)
    return converted


def _convert_env(source: Source, env: Mapping, name: str) -> str:
    """In 1.x the environment beats `env`, and must give what is left empty."""
    value = text_in(env, name)
    if re.search("[$}]", value):
        source.changed(env.places[name], f"the environment no longer overrides {name}")
        return escape(value)
    return f"${{{name}:-{value}}}" if value else f"${{{name}}}"
