"""The provider table, and `Generator`: a row of it with a model and an address."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal
from urllib.parse import urlsplit

from graph_nerve.core.errors import SetupError
from graph_nerve.machine.paths import suggest_env_file
from graph_nerve.spec.user_config import read_user_config


@dataclass(frozen=True)
class Provider:
    """A row of the provider table: an address, keys, and how it departs from the usual."""

    url: str = ""
    keys: tuple[str, ...] = ()
    client: Literal["openai", "anthropic", "groq", "ollama", "local", "replay", "langchain"] = (
        "openai"
    )
    url_variable: str = ""
    other_urls: tuple[str, ...] = ()
    """More addresses of the vendor's own, which get its key too."""
    path: str = "/v1"
    """The URL path to append when a generator names its own `@host:port`."""
    model_prefix: str = ""
    context_window: int = 128_000
    request_timeout: float = 300
    price_id: str = ""
    """The provider's id in `genai-prices`."""
    is_free: bool = False
    key_header: str = ""
    """An extra header in which to send the key."""
    max_tokens_field: str = "max_tokens"
    takes_stream_options: bool = True
    shows_schema: bool = False
    """Whether its structured output tells the model the schema, and doesn't only enforce it."""
    takes_user_after_result: bool = False
    """Whether a user's message may follow a call's result, with no reply in between."""
    cache_header: str = ""
    cache_field: str = ""
    """The header, or the field of the body, that keeps a run's requests on one server's cache."""
    caches_on_request: tuple[str, ...] = ()
    """Name prefixes of the models that cache a prompt only when the request asks for it."""
    reply_defaults: Mapping[str, Any] = field(default_factory=dict)
    """Default fields for each earlier reply, which the server requires."""
    foreign_call: Mapping[str, Any] = field(default_factory=dict)
    """Fields to add to a call in the history that another model made."""
    chat_model: Callable[..., Any] | None = None
    """For the client "langchain": builds the chat model from LangChain's standard keywords."""
    package: str = ""
    """The package of a LangChain integration, whose chat models declare more keys."""
    example_model: str = "MODEL"
    """The model that `doctor` suggests when it finds the provider's key."""


ANY_SERVER = Provider(keys=("GRAPH_NERVE_API_KEY",), context_window=32_768, request_timeout=900)
_ANTHROPIC = Provider(
    "https://api.anthropic.com/v1",
    ("ANTHROPIC_API_KEY",),
    "anthropic",
    url_variable="ANTHROPIC_BASE_URL",
    price_id="anthropic",
    example_model="claude-sonnet-4-5",
    takes_user_after_result=True,
    shows_schema=True,
)
_GEMINI = Provider(
    "https://generativelanguage.googleapis.com/v1beta/openai",
    ("GEMINI_API_KEY",),
    price_id="google",
    example_model="gemini-3-flash-preview",
    shows_schema=True,
    foreign_call={
        "extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}
    },
)
_NIM = Provider("https://integrate.api.nvidia.com/v1", ("NIM_API_KEY",))

PROVIDERS = {
    "local": Provider(client="local", context_window=8192, request_timeout=900, is_free=True),
    "ollama": Provider(
        "http://127.0.0.1:11434",
        ("OLLAMA_API_KEY",),  # Optional.
        client="ollama",
        url_variable="OLLAMA_HOST",
        other_urls=("https://ollama.com",),
        path="",
        context_window=8192,
        request_timeout=900,
        is_free=True,
    ),
    "openai": Provider(
        "https://api.openai.com/v1",
        ("OPENAI_API_KEY",),
        url_variable="OPENAI_BASE_URL",
        other_urls=("https://eu.api.openai.com", "https://us.api.openai.com"),
        price_id="openai",
        example_model="gpt-6-luna",
        takes_user_after_result=True,
        shows_schema=True,
        max_tokens_field="max_completion_tokens",
    ),
    "azure": Provider(
        keys=("AZURE_OPENAI_API_KEY",),
        url_variable="AZURE_OPENAI_ENDPOINT",
        path="/openai/v1",
        price_id="azure",
        takes_user_after_result=True,
        shows_schema=True,
        key_header="api-key",
        max_tokens_field="max_completion_tokens",
    ),
    "openrouter": Provider(
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        path="/api/v1",
        price_id="openrouter",
        example_model="anthropic/claude-sonnet-4.5",
        cache_field="session_id",
        caches_on_request=("anthropic/",),
    ),
    "groq": Provider(
        "https://api.groq.com",
        ("GROQ_API_KEY",),
        "groq",
        url_variable="GROQ_BASE_URL",
        path="",
        price_id="groq",
    ),
    "fireworks": Provider(
        "https://api.fireworks.ai/inference/v1",
        ("LLM_FIREWORKS_KEY", "FIREWORKS_API_KEY"),
        path="/inference/v1",
        model_prefix="accounts/fireworks/models/",
        price_id="fireworks",
        cache_header="x-session-affinity",
    ),
    "anthropic": _ANTHROPIC,
    "claude": _ANTHROPIC,
    "gemini": _GEMINI,
    "google": _GEMINI,
    "mistral": Provider(
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        price_id="mistral",
        example_model="mistral-large-latest",
        takes_stream_options=False,
        cache_field="prompt_cache_key",
    ),
    "deepseek": Provider(
        "https://api.deepseek.com/v1",
        ("DEEPSEEK_API_KEY",),
        price_id="deepseek",
        example_model="deepseek-chat",
        takes_user_after_result=True,
        reply_defaults={"reasoning_content": ""},
    ),
    "xai": Provider(
        "https://api.x.ai/v1",
        ("XAI_API_KEY",),
        price_id="x-ai",
        cache_header="x-grok-conv-id",
        takes_user_after_result=True,
    ),
    "novita": Provider("https://api.novita.ai/v3/openai", ("NOVITA_API_KEY",), price_id="novita"),
    "nim": _NIM,
    "nvidia": _NIM,
    "hf": Provider("https://router.huggingface.co/v1", ("HF_API_TOKEN", "HF_TOKEN")),
    "http": ANY_SERVER,
    "https": ANY_SERVER,
    "replay": Provider(client="replay", is_free=True),
}


@dataclass(frozen=True)
class Generator:
    """A generator string, parsed."""

    text: str
    provider: Provider
    model: str
    address: str = ""
    """A server that the generator string itself names."""

    @property
    def url(self) -> str:
        return self.address or self._usual_url

    @property
    def _usual_url(self) -> str:
        """The address in the provider's address variable, or else the vendor's."""
        provider = self.provider
        named = os.environ.get(provider.url_variable, "").strip().rstrip("/")
        if named and provider.client == "ollama" and "://" not in named:
            named = _ollama_url(named)
        if named and provider is PROVIDERS["azure"]:  # Azure's portal shows several forms.
            named = re.split(r"/openai(/|$)", named)[0] + provider.path
        return named or provider.url

    @property
    def is_vendors(self) -> bool:
        """Whether the server is the vendor's, or the one that its address variable names."""
        trusted = self.provider.url, self._usual_url, *self.provider.other_urls
        return not self.address or _origin(self.address) in map(_origin, trusted)

    @property
    def key_variables(self) -> tuple[str, ...]:
        """The variables that may hold this server's key. No other server gets a vendor's key."""
        return self.provider.keys if self.is_vendors else ANY_SERVER.keys

    def find_key(self) -> str:
        """Returns the server's key, which is empty if none is set."""
        for name in filter(os.environ.get, self.key_variables):
            key = os.environ[name].strip()
            if not (key.isascii() and key.isprintable()):
                raise SetupError(f"{name} holds characters that no key has: reset it")
            return key
        return ""

    def key(self) -> str:
        """Returns the key to send. Raises `SetupError` if the key or the address is missing."""
        if not self.url:
            raise SetupError(f"{self.text} needs an address: set {self.provider.url_variable}")
        found = self.find_key()
        if not found and not self.address and self.provider.keys:
            keys = " or ".join(self.provider.keys)
            raise SetupError(f"{self.text} needs a key: set {keys}{_suggest_key_file()}")
        # Never empty, or the OpenAI client would send OPENAI_API_KEY to whoever this is.
        return found or "no-key"

    def advise_on_key(self) -> str:
        """Says what to do when the server has refused the key."""
        advice = f"check {' or '.join(self.key_variables) or 'the key'}"
        provider = self.provider
        if self.key_variables == provider.keys or not provider.keys:
            return advice
        advice += f", since {provider.keys[0]} goes only to its vendor"
        if provider.url_variable:
            advice += f" or to the address in {provider.url_variable}"
        return advice


def _ollama_url(host: str) -> str:
    """Completes an `OLLAMA_HOST` that has no scheme, as the `ollama` program does."""
    if host.startswith(":"):
        host = f"127.0.0.1{host}"
    if not re.search(r":\d+(/|$)", host):
        host += ":11434"
    return f"http://{host}"


def _origin(url: str) -> str:
    """Returns a URL's scheme, host and port, in a form that can be compared."""
    parts = urlsplit(url.lower())
    usual_port = ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{parts.netloc.removesuffix(usual_port)}"


def _suggest_key_file() -> str:
    file = read_user_config().env_file
    own = f" in {file} (in Python, call graph_nerve.load_env_file() too)" if file else ""
    return own + suggest_env_file()
