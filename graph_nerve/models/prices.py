"""Prices and context windows, from the data that comes with `genai-prices`."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages.ai import UsageMetadata

from graph_nerve.models.generators import parse_generator
from graph_nerve.models.providers import Generator
from graph_nerve.spec.user_config import Price


def cost_of(generator: Generator | None, usage: UsageMetadata, tier: object = None) -> float | None:
    """Returns the list price in US dollars at a service tier, or None if the price is unknown."""
    if generator and generator.provider.is_free:
        return 0
    priced = _look_up_price(
        generator,
        {"service_tier": tier} if isinstance(tier, str) else None,
        input_tokens=usage["input_tokens"],
        output_tokens=usage["output_tokens"],
        cache_read_tokens=cached_tokens(usage) or None,
        cache_write_tokens=_written_tokens(usage) or None,
    )
    return float(priced.total_price) if priced else None


def cost_at(price: Price, usage: UsageMetadata) -> float:
    """Returns the cost in US dollars at a price that the user gave."""
    read = cached_tokens(usage)
    written = _written_tokens(usage)
    parts = (
        (max(usage["input_tokens"] - read - written, 0), price.input),
        (read, price.cached_input),
        (written, price.cache_write),
        (usage["output_tokens"], price.output),
    )
    return sum(count * (price.input if rate is None else rate) for count, rate in parts) / 1e6


def _written_tokens(usage: UsageMetadata) -> int:
    return _count_input(usage, "cache_creation") or _count_input(usage, "ephemeral")


def cached_tokens(usage: UsageMetadata) -> int:
    return _count_input(usage, "cache_read")


def billed_cost(usage: Mapping[str, Any]) -> float | None:
    """Returns what a completion's `usage` says was billed, or None if it doesn't say it all."""
    cost = usage.get("cost")
    details = usage.get("cost_details")
    upstream = details.get("upstream_inference_cost") if isinstance(details, dict) else None
    if not isinstance(cost, int | float):
        return None
    if not isinstance(upstream, int | float):
        return None if usage.get("is_byok") else float(cost)
    # With the user's own vendor key, OpenRouter's `cost` is only its fee. Else it is the whole.
    if usage.get("is_byok", upstream > cost):
        return float(cost + upstream)
    return float(cost)


def context_window_of(generator: Generator) -> int | None:
    """Looks up the context window. If the maker's entry lacks it, OpenRouter's often has it."""
    listings = [generator]
    if price_id := generator.provider.price_id:
        listings.append(parse_generator(f"openrouter://{price_id}/{generator.model}"))
    for listing in listings:
        priced = _look_up_price(listing)
        if priced and priced.model.context_window:
            return int(priced.model.context_window)
    return None


def _count_input(usage: UsageMetadata, kind: str) -> int:
    """Adds up one kind of input. LangChain puts the tier in its name, as in `flex_cache_read`."""
    details: dict[str, Any] = dict(usage.get("input_token_details", {}))
    return sum(count or 0 for name, count in details.items() if kind in name)


def _look_up_price(
    generator: Generator | None, context: dict[str, str] | None = None, **counts: int | None
) -> Any:
    if generator is None:
        return None
    price_id: dict[str, Any] = {"provider_id": generator.provider.price_id}
    if not generator.provider.price_id:
        if not generator.url.startswith("https://"):
            return None  # Probably self-hosted and unlisted, so skip the slow import.
        price_id = {"provider_api_url": generator.url}
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(**counts), generator.model, price_context=context, **price_id)
    except (LookupError, ValueError):
        return None
