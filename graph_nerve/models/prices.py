"""Prices and context windows, from the data that comes with `genai-prices`."""

from typing import Any

from langchain_core.messages.ai import UsageMetadata

from graph_nerve.models.providers import Generator, parse_generator


def cost_of(generator: Generator | None, usage: UsageMetadata) -> float | None:
    """Returns the cost in US dollars, or None if the price is unknown."""
    if generator and generator.provider.is_free:
        return 0
    details: dict[str, Any] = dict(usage.get("input_token_details", {}))
    written = sum(count or 0 for kind, count in details.items() if kind.startswith("ephemeral"))
    priced = _look_up_price(
        generator,
        input_tokens=usage["input_tokens"],
        output_tokens=usage["output_tokens"],
        cache_read_tokens=details.get("cache_read") or None,
        cache_write_tokens=details.get("cache_creation") or written or None,
    )
    return float(priced.total_price) if priced else None


def context_window_of(generator: Generator) -> int | None:
    """Looks up the context window. If the maker's entry lacks it, OpenRouter's often has it."""
    listings = [generator]
    if price_id := generator.provider.price_id:
        listings.append(parse_generator(f"openrouter://{price_id}/{generator.model}"))
    found = filter(None, map(_look_up_price, listings))
    return next(filter(None, (priced.model.context_window for priced in found)), None)


def _look_up_price(generator: Generator | None, **counts: int | None) -> Any:
    if generator is None:
        return None
    price_id: dict[str, Any] = {"provider_id": generator.provider.price_id}
    if not generator.provider.price_id:
        if not generator.url.startswith("https://"):
            return None  # Probably self-hosted and unlisted, so skip the slow import.
        price_id = {"provider_api_url": generator.url}
    from genai_prices import Usage, calc_price

    try:
        return calc_price(Usage(**counts), generator.model, **price_id)
    except (LookupError, ValueError):
        return None
