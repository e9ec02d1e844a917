"""Stretches of real time, and adding them up so that work done side by side counts once."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass
class Span:
    """From one time to another, in seconds since the epoch."""

    start: float
    end: float

    @property
    def seconds(self) -> float:
        return max(self.end - self.start, 0)


def unite(spans: Iterable[Span]) -> list[Span]:
    """Returns the time that the spans cover, in order and with no overlap."""
    united: list[Span] = []
    for span in sorted(spans, key=lambda span: span.start):
        if united and span.start <= united[-1].end:
            united[-1].end = max(united[-1].end, span.end)
        else:
            united.append(Span(span.start, span.end))
    return united


def count_seconds(spans: Iterable[Span]) -> float:
    return sum(span.seconds for span in unite(spans))


def find_gaps(spans: Iterable[Span], within: Span) -> list[Span]:
    """Returns the parts of `within` that no span covers."""
    gaps = []
    reached = within.start
    for span in [*unite(spans), Span(within.end, within.end)]:
        gaps.append(Span(reached, min(span.start, within.end)))
        reached = max(reached, span.end)
    return [gap for gap in gaps if gap.seconds]
