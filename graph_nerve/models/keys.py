"""Which variables are secret: the providers' keys, the cluster's, and those that are declared."""

import os
import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from graph_nerve.core.secrets import Mask
from graph_nerve.models.providers import PROVIDERS

SERVE_TOKEN = "GRAPH_NERVE_SERVE_TOKEN"
_OTLP_HEADERS = "OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"
KEY_VARIABLES = frozenset(
    [key for provider in PROVIDERS.values() for key in provider.keys]
    + ["GRAPH_NERVE_DB", SERVE_TOKEN, "TEMPORAL_API_KEY", "TEMPORAL_TLS_CLIENT_KEY_DATA"]
)
_SHORTEST = 8  # Shorter ones are placeholders such as "none", and ordinary words.


def withheld_variables() -> frozenset[str]:
    """Returns the names of the variables that commands don't inherit."""
    return KEY_VARIABLES | ({"PGPASSWORD"} if os.environ.get("GRAPH_NERVE_DB") else set())


def mask_for(secrets: Mapping[str, str]) -> Mask:
    keys = {name: os.environ.get(name, "") for name in (*withheld_variables(), *_OTLP_HEADERS)}
    if found := re.match(r"\w+://[^:/@]*:([^@]+)@", keys["GRAPH_NERVE_DB"]):
        keys["PGPASSWORD"] = unquote(found[1])
    if keys.get("PGPASSWORD", "").isalpha():  # Such as "postgres", which any text may hold.
        del keys["PGPASSWORD"]
    return Mask({name: key for name, key in keys.items() if len(key) >= _SHORTEST} | {**secrets})


def secret_names(declared: Iterable[str]) -> set[str]:
    """Returns the names of the declared and built-in secrets, in lower case."""
    return {name.lower() for name in (*declared, *withheld_variables())}


def split_secrets(
    values: Mapping[str, str], declared: Iterable[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Splits variables into those that may be stored, and those that are a secret or hold one."""
    names = secret_names(declared)
    secrets = {name: value for name, value in values.items() if name.lower() in names}
    mask = mask_for(secrets)
    secrets |= {name: value for name, value in values.items() if mask(value) != value}
    return {name: value for name, value in values.items() if name not in secrets}, secrets
