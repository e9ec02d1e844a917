"""The geometry of a workflow's graph. It runs from top to bottom, which suits a phone."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from statistics import fmean

WIDTH, HEIGHT, _GAP, _ROW = 144, 46, 14, 78
Slot = tuple[str, int]
"""A stage and a row: its box in its own row, and in a later one the lane that its edges take."""


@dataclass(frozen=True)
class Layout:
    """Where each stage's box goes, with an SVG path for each edge."""

    corners: dict[str, tuple[float, float]]
    edges: list[str]
    width: float
    height: float
    box: tuple[int, int] = WIDTH, HEIGHT


def lay_out(needs: Mapping[str, Sequence[str]]) -> Layout:
    depth: dict[str, int] = {}
    for name in TopologicalSorter(needs).static_order():
        depth[name] = max((depth[need] + 1 for need in needs[name]), default=0)
    rows: dict[int, dict[Slot, list[Slot]]] = defaultdict(dict)  # Each slot with those above it.
    for name, own in needs.items():
        rows[depth[name]][name, depth[name]] = [(need, depth[name] - 1) for need in own]
        for need in own:
            for row in range(depth[need] + 1, depth[name]):
                rows[row][need, row] = [(need, row - 1)]

    def size(slot: Slot) -> int:
        return _GAP + (WIDTH if depth[slot[0]] == slot[1] else 0)

    width, edges = max(sum(map(size, row)) for row in rows.values()), []
    middle: dict[Slot, float] = {}
    for row, slots in sorted(rows.items()):
        left, top = (width - sum(map(size, slots))) / 2, row * _ROW + 1
        for slot in sorted(slots, key=lambda one: fmean([middle[s] for s in slots[one]] or [0])):
            x = middle[slot] = left + size(slot) / 2
            left += size(slot)
            start = top - _ROW + HEIGHT
            bend, end = start + 14, "v6m-4 -5l4 5l4 -5" if size(slot) > _GAP else f"v{HEIGHT + 7}"
            for above in (middle[one] for one in slots[slot]):
                edges.append(f"M{above} {start}C{above} {bend} {x} {bend - 4} {x} {top - 7}{end}")
    corners = {name: (middle[name, n] - WIDTH / 2, n * _ROW + 1.0) for name, n in depth.items()}
    return Layout(corners, edges, width, max(rows) * _ROW + HEIGHT + 2)
