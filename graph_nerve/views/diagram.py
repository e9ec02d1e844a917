"""Laying out a graph from top to bottom, which suits a phone, and drawing a compiled one as SVG."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from html import escape
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from langchain_core.runnables.graph import Graph

WIDTH = 144
HEIGHT = 46
_GAP = 14
_ROW = 78
_LOOP_ROOM = 48  # To the right of the boxes, for the arrows that lead back.
_CHARACTER_WIDTH = 8


class _Slot(NamedTuple):
    """A node's box in its own row, or in a later row the lane that its edges take."""

    node: str
    row: int


class Edge(NamedTuple):
    """An SVG path from one row to the next. A piece that ends in a lane has no target."""

    source: str
    target: str | None
    path: str


@dataclass(frozen=True)
class Layout:
    """Where each node's box goes, and the edges between the boxes."""

    corners: dict[str, tuple[float, float]]
    edges: list[Edge]
    width: float
    height: float
    widths: Mapping[str, int]


def lay_out(
    needs: Mapping[str, Sequence[str]], box_widths: Mapping[str, int] | None = None
) -> Layout:
    """Puts each node one row below the lowest that it needs. The graph must have no loop."""
    widths = box_widths or dict.fromkeys(needs, WIDTH)
    depth: dict[str, int] = {}
    for node in TopologicalSorter(needs).static_order():
        depth[node] = max((depth[need] + 1 for need in needs[node]), default=0)
    rows = _fill_rows(needs, depth)

    def is_box(slot: _Slot) -> bool:
        return slot.row == depth[slot.node]

    def size(slot: _Slot) -> int:
        return _GAP + widths[slot.node] if is_box(slot) else _GAP

    width = max(sum(map(size, slots)) for slots in rows.values())
    middles: dict[_Slot, float] = {}
    corners = {}
    edges = []
    for row, slots in sorted(rows.items()):
        left = (width - sum(map(size, slots))) / 2
        top = row * _ROW + 1
        # Edges cross less if each slot lies near those that lead to it.
        pull = {slot: fmean([middles[above] for above in slots[slot]] or [0]) for slot in slots}
        for slot in sorted(slots, key=pull.__getitem__):
            x = middles[slot] = left + size(slot) / 2
            left += size(slot)
            target = slot.node if is_box(slot) else None
            if target is not None:
                corners[target] = (x - widths[target] / 2, float(top))
            for above in slots[slot]:
                path = _path_down(middles[above], x, top, has_arrow=is_box(slot))
                edges.append(Edge(above.node, target, path))
    return Layout(corners, edges, width, max(rows) * _ROW + HEIGHT + 2, widths)


def _fill_rows(
    needs: Mapping[str, Sequence[str]], depth: Mapping[str, int]
) -> dict[int, dict[_Slot, list[_Slot]]]:
    """Returns the slots of each row, each with the slots above that lead to it."""
    rows: dict[int, dict[_Slot, list[_Slot]]] = defaultdict(dict)
    for node, needed in needs.items():
        row = depth[node]
        rows[row][_Slot(node, row)] = [_Slot(need, row - 1) for need in needed]
        for need in needed:
            for between in range(depth[need] + 1, row):
                rows[between][_Slot(need, between)] = [_Slot(need, between - 1)]
    return rows


def _path_down(from_x: float, x: float, top: int, *, has_arrow: bool) -> str:
    start = top - _ROW + HEIGHT
    bend = start + 14
    end = "v6m-4 -5l4 5l4 -5" if has_arrow else f"v{HEIGHT + 7}"
    return f"M{from_x} {start}C{from_x} {bend} {x} {bend - 4} {x} {top - 7}{end}"


def draw_svg(graph: "Graph") -> str:
    """Draws a compiled graph for a notebook. Conditional edges are dashed."""
    needs, loops = _separate_loops(graph)
    box_width = _CHARACTER_WIDTH * max(map(len, needs)) + 28
    layout = lay_out(needs, dict.fromkeys(needs, box_width))
    shapes = [_draw_node(node, layout) for node in needs]
    conditional = {(edge.source, edge.target) for edge in graph.edges if edge.conditional}
    branching = {source for source, _ in conditional}
    back = [Edge(source, target, path_back(source, target, layout)) for source, target in loops]
    for source, target, path in layout.edges + back:
        is_dashed = source in branching if target is None else (source, target) in conditional
        dashes = ' stroke-dasharray="4 3"' if is_dashed else ""
        shapes.append(f'<path d="{path}"{dashes}/>')
    width = layout.width + _LOOP_ROOM
    return (
        f'<svg role="img" aria-label="graph" viewBox="0 0 {width} {layout.height}" width="{width}" '
        'style="max-width:100%;font:13px ui-monospace,monospace" fill="none" '
        f'stroke="currentColor">{"".join(shapes)}</svg>'
    )


def _separate_loops(graph: "Graph") -> tuple[dict[str, list[str]], list[tuple[str, str]]]:
    """Returns the nodes that lead to each node, and apart from those, the edges that lead back."""
    needs: dict[str, list[str]] = {node: [] for node in graph.nodes}
    loops = []
    visited = set()

    def visit(node: str, path: tuple[str, ...]) -> None:
        if node in visited:
            return
        visited.add(node)
        for target in [edge.target for edge in graph.edges if edge.source == node]:
            if target == node or target in path:
                loops.append((node, target))
            else:
                needs[target].append(node)
                visit(target, (*path, node))

    for node in ("__start__", *graph.nodes):
        visit(node, ())
    return needs, loops


def _draw_node(node: str, layout: Layout) -> str:
    x, y = layout.corners[node]
    width, height = layout.widths[node], HEIGHT
    is_terminal = node.startswith("__")
    look = f'rx="{height / 2}"' if is_terminal else 'rx="6" fill="#0969da22"'
    return (
        f'<rect x="{x}" y="{y}" width="{width}" height="{height}" {look}/>'
        f'<text x="{x + width / 2}" y="{y + height / 2 + 5}" text-anchor="middle" stroke="none" '
        f'fill="currentColor">{escape(node.strip("_"))}</text>'
    )


def path_back(source: str, target: str, layout: Layout) -> str:
    """Returns an arrow from the right side of a box to that of the same or an earlier box."""
    from_left, from_top = layout.corners[source]
    to_left, to_top = layout.corners[target]
    from_x = from_left + layout.widths[source]
    to_x = to_left + layout.widths[target]
    from_y = from_top + HEIGHT / 2 + 8
    to_y = to_top + HEIGHT / 2 - 8
    bend = to_x + _GAP if source == target else layout.width + _LOOP_ROOM
    curve = f"C{bend} {from_y} {bend} {to_y} {to_x + 1} {to_y}"
    return f"M{from_x} {from_y}{curve}m5 -4l-5 4l5 4"
