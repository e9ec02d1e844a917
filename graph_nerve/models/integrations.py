"""LangChain's integrations: where each lives, which variables hold its keys, and building one."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from importlib import import_module, metadata
from typing import Any

from langchain_core.language_models import BaseChatModel

from graph_nerve.core.errors import SetupError, needs_extra
from graph_nerve.core.secret_rule import could_be_secret
from graph_nerve.core.settings import flag_for


@dataclass(frozen=True)
class Vendor:
    """What can be known of an integration before it is imported."""

    package: str
    prefixes: str
    """A pattern for how its variables begin. Its SDK may read more than LangChain declares."""
    price_id: str
    keys: tuple[str, ...] = ()

    def is_key(self, variable: str) -> bool:
        pattern = rf"({self.prefixes})_(\w+_)?((API)?KEY|KEY_ID|TOKEN|SECRET|PASSWORD)"
        return bool(re.fullmatch(pattern, variable))


_AWS_KEYS = "ACCESS_KEY_ID", "SECRET_ACCESS_KEY", "SESSION_TOKEN", "BEARER_TOKEN_BEDROCK"
_VENDORS = {  # By a part of the provider's name. The first that fits is taken.
    "bedrock": Vendor("langchain_aws", "AWS", "aws", tuple(f"AWS_{key}" for key in _AWS_KEYS)),
    "vertex": Vendor("langchain_google_vertexai", "GOOGLE", "google"),
    "google_genai": Vendor("langchain_google_genai", "GOOGLE|GEMINI", "google"),
    "azure_openai": Vendor("langchain_openai", "AZURE", "azure"),
    "azure_ai": Vendor("langchain_azure_ai", "AZURE", "azure"),
    "cohere": Vendor("langchain_cohere", "COHERE|CO", "cohere"),
    "huggingface": Vendor("langchain_huggingface", "HF|HUGGINGFACEHUB", ""),
    "ibm": Vendor("langchain_ibm", "WATSONX", ""),
    "langsmith": Vendor("langchain_openai", "LANGSMITH", ""),
    "litellm": Vendor("langchain_litellm", r"AWS|AZURE|\w+(?=_API_KEY)", ""),
    "mistralai": Vendor("langchain_mistralai", "MISTRAL", "mistral"),
    "nvidia": Vendor("langchain_nvidia_ai_endpoints", "NVIDIA", ""),
}
_SPELLINGS = {
    "temperature": ("temperature",),
    "max_tokens": ("max_tokens", "max_output_tokens", "max_completion_tokens", "num_predict"),
    "reasoning_effort": ("reasoning_effort",),
    "timeout": ("timeout", "request_timeout"),
    "max_retries": ("max_retries",),
}
_OPTIONAL = "timeout", "max_retries"  # The run keeps its own deadline, so these may be left out.


def vendor_of(name: str) -> Vendor:
    for part, vendor in _VENDORS.items():
        if part in name:
            return vendor
    return Vendor(f"langchain_{name}", name.upper(), name)


def declared_keys(package: str) -> set[str]:
    """Returns the variables from which a package's chat models take their secrets.

    No model is built, since that may reach the network, and must wait for its `model_options`.
    """
    names: set[str] = set()
    for kind in _chat_models(package):
        for field in kind.model_fields.values():
            if "SecretStr" in str(field.annotation):
                with suppress(Exception):  # It has no default, or its variable is not set.
                    key = field.get_default(call_default_factory=True).get_secret_value()
                    if could_be_secret(key):
                        names |= {name for name, value in os.environ.items() if value == key}
        with suppress(Exception):  # It is a property, and may need a model that is set up.
            names |= set(kind.__new__(kind).lc_secrets.values())
    return names


@cache
def _chat_models(package: str) -> tuple[type[BaseChatModel], ...]:
    """Returns the chat models that a package exports, or none if it can't be imported."""
    kinds = []
    try:
        metadata.distribution(package)  # A file in the working folder is no integration.
        module = import_module(package)
        for name in getattr(module, "__all__", None) or dir(module):
            if "Chat" not in name:
                continue
            with suppress(ImportError):  # It is loaded lazily, and needs an extra.
                kind = getattr(module, name)
                is_own_class = isinstance(kind, type) and kind.__module__.startswith(package)
                if is_own_class and issubclass(kind, BaseChatModel):
                    kinds.append(kind)
    except Exception:  # Building the model says what is wrong.
        return ()
    return tuple(dict.fromkeys(kinds))


def build(name: str, /, **keywords: Any) -> BaseChatModel:
    """Builds an integration's model, with LangChain's standard keywords spelt as it spells them."""
    with needs_extra("langchain", "langchain://"):
        from langchain.chat_models import init_chat_model

    standard = {key: keywords.pop(key) for key in _SPELLINGS if key in keywords}
    make: Callable[..., BaseChatModel]
    make = partial(init_chat_model, model_provider=name, configurable_fields=None)
    # Given a keyword that it lacks, one class ignores it and another sends it to the server.
    # So a first model is built only to learn the class.
    try:
        kind = type(make(**keywords))
    except ValueError as error:
        if not str(error).startswith("Unsupported provider"):
            raise
        make = kind = _unlisted(name, error)
    # A field's name and its alias both map to the keyword that the constructor takes.
    fields = {key: field.alias or key for key, field in kind.model_fields.items()}
    fields |= {alias: alias for alias in fields.values()}
    for key, value in standard.items():
        accepted = [fields[spelling] for spelling in _SPELLINGS[key] if spelling in fields]
        if accepted:
            if accepted[0] not in map(fields.get, keywords):  # The user's model_options win.
                keywords[accepted[0]] = value
        elif key not in _OPTIONAL:
            flag = flag_for(key.replace("max_", "max_output_"))
            cure = "leave it out, and use the class's own keyword in model_options"
            raise SetupError(f"{kind.__name__} has nothing like {flag}: {cure}")
    return make(**keywords)


def _unlisted(name: str, refusal: ValueError) -> type[BaseChatModel]:
    """Returns the chat model of a package that `init_chat_model` doesn't know."""
    package = f"langchain_{name}"
    try:
        metadata.distribution(package)
    except metadata.PackageNotFoundError:
        known = str(refusal).rpartition(": ")[2]
        cure = f"install the integration's package, or choose from: {known}"
        raise SetupError(f"there is no LangChain provider '{name}': {cure}") from None
    import_module(package)  # It raises if the package is broken.
    kinds = _chat_models(package)
    if len(kinds) != 1:
        raise SetupError(f"{package} has {len(kinds)} chat models: name one in a provider plugin")
    return kinds[0]
