"""What a run needs to know of the models that it names: their aliases, prices and keys.

Aliases and prices are read when a run starts, so that a later edit of the config can't change it.
"""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

from graph_nerve.core.errors import UsageError
from graph_nerve.models.connect import GeneratorLike, name_of
from graph_nerve.models.generators import expand_alias, make_absolute, parse_generator
from graph_nerve.models.headers import header_variables
from graph_nerve.models.keys import KEY_VARIABLES, keys_of
from graph_nerve.spec.section import Section
from graph_nerve.spec.user_config import Price, read_user_config
from graph_nerve.spec.workflow import Runnable, Workflow, parts_of

S = TypeVar("S", bound=Section)


def expand_aliases(part: S) -> S:
    """Returns a tasklet or workflow with every alias replaced by its meaning, at any depth."""
    update: dict[str, Any] = {}
    for key in ("generator", "embedder"):
        if name := getattr(part, key, None):
            update[key] = expand_alias(name)
    if fallback := getattr(part, "fallback", None):
        update["fallback"] = tuple(map(expand_alias, fallback))
    for key in ("children", "tasks"):
        if parts := getattr(part, key, None):
            update[key] = {name: expand_aliases(inner) for name, inner in parts.items()}
    if packages := getattr(part, "packages", None):
        update["packages"] = tuple(map(expand_aliases, packages))
    if rag := getattr(part, "rag", None):
        update["rag"] = expand_aliases(rag)
    changed = {key: value for key, value in update.items() if value != getattr(part, key)}
    return part.model_copy(update=changed) if changed else part


def default_fallback() -> tuple[str, ...]:
    """Returns the config file's fallbacks, with their aliases expanded."""
    config = read_user_config()
    return tuple(make_absolute(name, config.folder) for name in config.fallback)


def given_prices(used: Iterable[GeneratorLike | None] | None = None) -> dict[str, Price]:
    """Returns the config file's prices by generator: all of them, or those of the `used` ones."""
    config = read_user_config()
    prices = {}
    for name, price in config.prices.items():
        with suppress(UsageError):  # Its provider is not installed, so no run can use it.
            prices[make_absolute(name, config.folder)] = price
    if used is None or not prices:
        return prices
    names = {expand_alias(name_of(generator)) for generator in used if generator}
    return {name: price for name, price in prices.items() if name in names}


def run_keys(definition: Runnable, *chosen: GeneratorLike | None) -> frozenset[str]:
    """Returns the key variables that are secret only in this run: its plugins' and integrations'.

    They come from the `chosen` models, and from those that the definition's parts name.
    """
    return keys_of_generators([*chosen, *generators_in(definition)])


def keys_of_generators(generators: Iterable[GeneratorLike | None]) -> frozenset[str]:
    keys = header_variables()
    for generator in filter(None, generators):
        with suppress(UsageError):  # It is a model object, or whatever uses it will report it.
            keys |= keys_of(parse_generator(name_of(generator)).provider)
    return frozenset(keys - KEY_VARIABLES)


def generators_in(definition: Runnable) -> Iterator[str | None]:
    """Yields the models that the definition's parts name, with None for each that is unset."""
    for part in parts_of(definition):
        if part is not definition:  # The top-level generator is among those that the caller chose.
            yield part.generator
        yield from part.fallback or ()
        if isinstance(part, Workflow):
            yield from (stage.generator for stage in part.tasks.values())
            continue
        if part.rag:
            yield part.rag.embedder
        if part.uses("image"):
            yield os.environ.get("IMAGE_GENERATOR")
        if any(action.judge for action in part.actions):
            yield os.environ.get("NERVE_JUDGE")
