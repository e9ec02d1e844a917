"""Which parts of a file a model has not been shown."""

from collections.abc import Iterable, Mapping

from graph_nerve.core.outcome import Sighting

ENDLESS = 2**53
"""An offset past the end of any text."""


def subtract(spans: list[list[int]], start: int, end: int) -> list[list[int]]:
    """Returns what is left of `spans` outside the span from `start` to `end`."""
    if start >= end:
        return spans
    pieces = []
    for first, last in spans:
        pieces += [[first, min(last, start)], [max(first, end), last]]
    return [[first, last] for first, last in pieces if first < last]


def combine(reports: Iterable[Mapping[str, Sighting]]) -> dict[str, Sighting]:
    """Adds up the sightings of calls that ran together, none of which knew of the others."""
    seen: dict[str, Sighting] = {}
    for report in reports:
        for file, sighting in report.items():
            if file in seen and seen[file]["digest"] == sighting["digest"]:
                seen[file] = _add(seen[file], sighting)
            else:
                seen[file] = sighting
    return seen


def _add(first: Sighting, second: Sighting) -> Sighting:
    if not first.get("unseen"):
        return first
    if not second.get("unseen"):
        return second
    overlaps = [
        [max(ours[0], theirs[0]), min(ours[1], theirs[1])]
        for ours in first["unseen"]
        for theirs in second["unseen"]
    ]
    return second | {
        "unseen": [[start, end] for start, end in overlaps if start < end],
        "outputs": first.get("outputs", {}) | second.get("outputs", {}),
    }
