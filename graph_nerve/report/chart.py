"""The geometry of a stacked bar chart."""

import math
from dataclasses import dataclass
from statistics import fmean
from typing import NamedTuple

MAX_BARS = 80


class Bar(NamedTuple):
    """One bar of a chart."""

    first: int
    last: int
    lower: float
    upper: float


@dataclass(frozen=True)
class Chart:
    """A stacked bar chart, ready to draw."""

    bars: list[Bar]
    per_bar: int
    top: float


def chart(values: dict[int, tuple[float, float]]) -> Chart:
    """Lays out two stacked values for each step. In a long run, a bar is the mean of several."""
    numbers, bars = list(values), []
    per_bar = math.ceil(len(numbers) / MAX_BARS)
    for start in range(0, len(numbers), per_bar):
        group = numbers[start : start + per_bar]
        lower, upper = (fmean(values[number][part] for number in group) for part in (0, 1))
        bars.append(Bar(group[0], group[-1], lower, upper))
    most = max(bar.lower + bar.upper for bar in bars) or 1
    unit = 10 ** math.floor(math.log10(most))
    top = next(n * unit for n in (1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8, 10) if n * unit >= most)
    return Chart(bars, per_bar, top)
