"""The user's config file. It is read anew at each use, so a process holds no copy of it."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Annotated, ClassVar

from pydantic import AfterValidator, Field

from graph_nerve.core.errors import TaskletError
from graph_nerve.core.text import did_you_mean
from graph_nerve.machine.home import config_file, config_folder
from graph_nerve.machine.paths import expand_user, real_path
from graph_nerve.spec import document
from graph_nerve.spec.hooks import Hooks
from graph_nerve.spec.section import Findings, Section, Texts, place_of

Dollars = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Price(Section, frozen=True):
    """US dollars for a million tokens."""

    input: Dollars = 0
    output: Dollars = 0
    cached_input: Dollars | None = None
    """For input that is read from the server's cache. Absent: as `input`."""
    cache_write: Dollars | None = None
    """For input that is written to that cache. Absent: as `input`."""


def _require_both(price: Price) -> Price:
    if not {"input", "output"} <= price.model_fields_set:
        raise ValueError("give both 'input' and 'output', in US dollars for a million tokens")
    return price


def _require_header_names(headers: dict[str, str]) -> dict[str, str]:
    if not all(re.fullmatch(r"[\w.-]+", name, re.ASCII) for name in headers):
        raise ValueError("write each header as NAME: VALUE, like 'X-Team: blue'")
    return headers


class UserConfig(Section, frozen=True):
    """What the user has set for every run."""

    derived: ClassVar[frozenset[str]] = frozenset({"folder"})
    folder: Path = Path()
    """Where its relative paths start."""

    generator: str | None = None
    fallback: Texts = ()
    aliases: dict[str, str] = {}
    headers: dict[str, Annotated[dict[str, str], AfterValidator(_require_header_names)]] = {}
    env_file: Path | None = None
    prices: dict[str, Annotated[Price, AfterValidator(_require_both)]] = {}
    hooks: Hooks | None = None


def read_user_config() -> UserConfig:
    """Raises `TaskletError` for any problem, even an unknown key, which may be a lost guard."""
    file = config_file()
    if not file:
        return UserConfig()
    data = document.parse(document.read_bytes(file), str(file))
    if data is None:
        return UserConfig()
    if not isinstance(data, document.Mapping):
        raise TaskletError(f"{file}:1: write 'key: value' lines, like 'generator: ollama://qwen3'")
    findings = Findings()
    config = UserConfig.model_validate(data, context=findings)
    findings.errors += findings.warnings
    findings.raise_errors()
    for name, meaning in config.aliases.items():
        if "://" in name or "://" not in meaning:
            cure = "write an alias as NAME: scheme://model, like 'fast: ollama://qwen3'"
            findings.errors.append(f"{place_of(data, ('aliases', name))}: {cure}")
    generators: dict[tuple[str, ...], str | None] = {("generator",): config.generator}
    generators |= {("prices", name): name for name in config.prices}
    generators |= {("headers", name): name for name in config.headers}
    for path, text in [*generators.items(), *((("fallback",), name) for name in config.fallback)]:
        if text and "://" not in text and text not in config.aliases:
            findings.errors.append(f"{place_of(data, path)}: {explain_unknown(text, config)}")
    findings.raise_errors()
    env_file = file.parent / expand_user(config.env_file) if config.env_file else None
    hooks = config.hooks and config.hooks.model_copy(update={"folder": file.parent})
    return config.model_copy(update={"folder": file.parent, "env_file": env_file, "hooks": hooks})


def explain_unknown(name: str, config: UserConfig) -> str:
    problem = f"'{name}' is not a generator: write scheme://model, like ollama://qwen3"
    if not config.aliases:
        return problem
    return f"{problem}, or an alias: {did_you_mean(name, config.aliases)}"


def private_paths() -> list[Path]:
    """Returns the real paths of the config folder, the config file and its env file."""
    paths = [config_folder(), config_file()]
    with suppress(TaskletError):  # A mistake that was made since the run began must not end it.
        paths.append(read_user_config().env_file)
    return [real_path(path) for path in paths if path]
