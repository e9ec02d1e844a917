"""Drawing a graph as SVG: one row of nodes, with edges that skip ahead or loop back."""

from html import escape

from langchain_core.runnables.graph import Graph

_GAP, _MIDDLE, _HALF_HEIGHT, _RISE = 40, 75, 16, 9


def draw_svg(graph: Graph) -> str:
    order = [*graph.nodes]
    order.sort(key=lambda name: name == "__end__")
    shapes, boxes, left = [], {}, 4.0
    for name in order:
        label, is_end = name.strip("_"), name.startswith("__")
        width = 8 * len(label) + 28
        boxes[name] = left, left + width
        shapes.append(
            f'<rect x="{left}" y="{_MIDDLE - _HALF_HEIGHT}" width="{width}" height="32" '
            f'rx="{16 if is_end else 6}" fill="{"none" if is_end else "#0969da22"}"/>'
            f'<text x="{left + width / 2}" y="{_MIDDLE + 5}" text-anchor="middle" stroke="none" '
            f'fill="currentColor">{escape(label)}</text>'
        )
        left += width + _GAP
    for edge in graph.edges:
        distance = order.index(edge.target) - order.index(edge.source)
        path, head = _arrow(boxes[edge.source], boxes[edge.target], distance)
        dashes = ' stroke-dasharray="4 3"' if edge.conditional else ""
        shapes.append(f'<path d="{path}"{dashes}/><path d="{head}" fill="currentColor"/>')
    return (
        f'<svg role="img" aria-label="graph" viewBox="0 0 {left} 150" width="{left}" '
        'style="max-width:100%;font:13px ui-monospace,monospace" fill="none" '
        f'stroke="currentColor">{"".join(shapes)}</svg>'
    )


def _arrow(
    source: tuple[float, float], target: tuple[float, float], distance: int
) -> tuple[str, str]:
    if distance == 1:
        return f"M{source[1]} {_MIDDLE}H{target[0]}", f"M{target[0]} {_MIDDLE}l-7 -3v6z"
    side = 1 if distance < 0 else -1  # Loops go below, and skips above.
    edge, start, end = _MIDDLE + side * _HALF_HEIGHT, sum(source) / 2, sum(target) / 2
    far = edge + side * (18 + _RISE * min(abs(distance), 6))
    return (
        f"M{start} {edge}C{start} {far} {end} {far} {end} {edge + side * 6}",
        f"M{end} {edge}l-3 {side * 7}h6z",
    )
