"""Finding each agent's fallbacks, and checking them before an outage needs them."""

from langchain_core.messages.ai import UsageMetadata

from graph_nerve.context.run import RunContext
from graph_nerve.core.errors import SetupError
from graph_nerve.models.generators import make_absolute, parse_generator
from graph_nerve.models.headers import headers_for
from graph_nerve.models.prices import cost_of
from graph_nerve.spec.definition import Definition
from graph_nerve.spec.workflow import parts_of


def fallback_for(part: Definition, run: RunContext, inherited: tuple[str, ...]) -> tuple[str, ...]:
    """Returns the list of `--fallback`, else the part's own, else the inherited one."""
    if run.settings.fallback is not None:
        return run.settings.fallback
    if part.fallback is None:
        return inherited
    return tuple(make_absolute(name, part.folder) for name in part.fallback)


def check_fallbacks(run: RunContext) -> None:
    """Raises for a wrong name, or a missing key, header or price. It sends no request."""
    definition = run.config.tasklet
    outermost = fallback_for(definition, run, run.config.fallback)
    shared = run.shared_budget
    run_has_limit = bool(run.limits.cost or (shared and shared.limits.cost))
    for part in parts_of(definition):
        has_own_limit = part is not definition and bool(part.limits.cost)
        for name in fallback_for(part, run, outermost):
            _check(
                name, needs_price=(run_has_limit or has_own_limit) and name not in run.config.prices
            )


def _check(name: str, *, needs_price: bool) -> None:
    generator = parse_generator(name)
    try:
        if generator.provider.client in ("openai", "anthropic", "groq"):
            generator.key()
        headers_for(generator)
    except SetupError as error:
        raise SetupError(f"the fallback {error}") from None
    sample = UsageMetadata(input_tokens=1, output_tokens=1, total_tokens=2)
    if needs_price and cost_of(generator, sample) is None:
        raise SetupError(
            f"the price of the fallback {name} is unknown, so no cost limit can be kept: "
            "add it to 'prices' in the config file, or pass --fallback none"
        )
