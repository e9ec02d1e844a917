"""The variables that hold providers' and the cluster's keys, and the mask of the environment."""

import os
from collections.abc import Iterable

from graph_nerve.core.secret_rule import could_be_secret, find_secrets
from graph_nerve.core.secrets import Mask
from graph_nerve.models.providers import PROVIDERS, Provider

SERVE_TOKEN = "GRAPH_NERVE_SERVE_TOKEN"
_OTLP_HEADERS = "OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"
KEY_VARIABLES = frozenset(
    [key for provider in PROVIDERS.values() for key in provider.keys]
    + ["GRAPH_NERVE_DB", SERVE_TOKEN, "TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_KEY_DATA"]
)


def withheld_variables() -> frozenset[str]:
    """Returns the names of the variables that commands don't inherit."""
    if os.environ.get("GRAPH_NERVE_DB"):
        return KEY_VARIABLES | {"PGPASSWORD"}
    return KEY_VARIABLES


def keys_of(provider: Provider) -> set[str]:
    """Returns the names of a provider's key variables. It imports an integration to ask it."""
    if not provider.package:
        return set(provider.keys)
    from graph_nerve.models.integrations import declared_keys

    return {*provider.keys, *declared_keys(provider.package)}


def mask_for(secrets: Iterable[tuple[str, str]] = (), keys: Iterable[str] = ()) -> Mask:
    """Returns a mask for the named `secrets`, and for those of the environment.

    `keys` names more variables that hold a key. A run's mask comes from `RunConfig.mask`.
    """
    found = [pair for entry in sorted(os.environ.items()) for pair in find_secrets(*entry)]
    for name in sorted({*withheld_variables(), *_OTLP_HEADERS, *keys}):
        key = os.environ.get(name, "").strip()
        if could_be_secret(key):
            found.append((name, key))
    named: dict[str, str] = {}
    for name, value in [*found, *secrets]:
        # Of several values with one name, the last keeps it, and the others get a number.
        earlier = named.pop(name, value)
        if earlier != value:
            number = 2 + sum(taken.startswith(name) for taken in named)
            named[f"{name}.{number}"] = earlier
        named[name] = value
    return Mask(named)


def secret_names(declared: Iterable[str]) -> set[str]:
    """Returns the names of the declared and built-in secrets, in lower case."""
    return {name.lower() for name in (*declared, *withheld_variables())}
