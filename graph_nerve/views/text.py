"""The pieces of text that every view shares: quotes, counts, costs and tables."""

from collections.abc import Iterator, Sequence

from graph_nerve.core import events
from graph_nerve.core.text import make_printable
from graph_nerve.core.usage import Usage

StyledLine = tuple[str, str]
"""A style, as Rich names it, and a text."""
MAX_LISTED = 10
"""How many files or calls a list names before it leaves the rest out."""


def quote(text: str) -> str:
    """Marks each line after the first, so that none can pose as a line of our own."""
    return text.replace("\n", "\n    ┆ ")


def format_count(number: int, singular: str, plural: str = "") -> str:
    noun = singular if number == 1 else (plural or f"{singular}s")
    return f"{number:,} {noun}"


def format_usage(usage: Usage) -> str:
    steps = format_count(usage.steps, "step")
    invalid = format_count(usage.invalid_replies, "invalid reply", "invalid replies")
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    cost = "" if usage.cost == 0 else f", cost {format_cost(usage.cost)}"
    return f"{steps}, {invalid}, {usage.total_tokens:,} tokens{cached}{cost}"


def format_cost(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    if 0 < cost < 0.0001:
        return "<$0.0001"
    decimals = 4 if 0 < cost < 1 else 2
    return f"${cost:,.{decimals}f}"


def format_table(rows: Sequence[Sequence[object]]) -> str:
    cells = [[make_printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def format_gate(gate: events.Gate | None) -> Iterator[StyledLine]:
    if gate:
        style = "dim" if gate.passed else "bold red"
        yield style, quote(str(gate))
