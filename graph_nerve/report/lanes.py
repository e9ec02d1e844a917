"""Where the time went: a lane for the agent or each stage, and for each item and sub-agent."""

from bisect import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from graph_nerve.core.text import as_text, shorten
from graph_nerve.report.spans import Span, count_seconds, find_gaps, unite
from graph_nerve.report.tree import CallEntry, Step, Track

WIDTH = 1000
_SHORTEST_WAIT = 0.1  # Less than this between two pieces of work is our own bookkeeping.
_SHORTEST_BREAK = 2
_SHARE_OF_BREAKS = 0.25
_LEAST_SHARE_OF_WORK = 1 / 3  # While work fills this much, the axis is true to scale.


@dataclass
class Lane:
    """What one agent, stage or item did, and when."""

    name: str
    anchor: str
    model: list[Span]
    actions: list[Span]
    """These include the work of the lanes inside it."""
    extent: Span
    inner: list["Lane"]

    @cached_property
    def spans(self) -> dict[str, list[Span]]:
        """Its time by kind, in the order in which the kinds are drawn."""
        gaps = find_gaps([*self.model, *self.actions], self.extent)
        return {
            "waiting": [gap for gap in gaps if gap.seconds >= _SHORTEST_WAIT],
            "actions": unite(self.actions),
            "model": unite(self.model),
        }

    @property
    def seconds(self) -> dict[str, float]:
        return {kind: count_seconds(spans) for kind, spans in reversed(self.spans.items()) if spans}


def find_lanes(root: Track, name: str, whole: Span) -> list[Lane]:
    steps = list(root.steps.values())
    if not any(step.stage for step in steps):
        model, actions, inner = _divide(steps)
        return [Lane(name, "timeline", model, actions, whole, inner)]
    lanes = []
    for step in steps:
        if step.actions:
            model, actions, inner = _divide([step])
            extent = _find_extent(step.actions.values(), whole)
            lanes.append(Lane(step.name, f"step-{step.number}", model, actions, extent, inner))
    return lanes


def _divide(steps: Iterable[Step]) -> tuple[list[Span], list[Span], list[Lane]]:
    """Returns the steps' time with the model, their time in actions, and the lanes inside them."""
    model: list[Span] = []
    actions: list[Span] = []
    inner: list[Lane] = []
    for step in steps:
        model += step.asking
        actions += step.hooks
        for call in step.calls:
            is_sub_agent = not step.stage and call.child and call.child.start
            if call.period and (call.is_item or is_sub_agent):
                actions += call.work
                inner.append(_make_lane(call, call.period))
            elif step.stage and call.child:  # A stage and its agent share a lane.
                its_model, its_actions, its_lanes = _divide(call.child.steps.values())
                model += its_model
                actions += its_actions
                inner += its_lanes
            else:
                actions += call.work
    return model, actions, inner


def _make_lane(call: CallEntry, extent: Span) -> Lane:
    name = call.label
    if not name:
        task = shorten(" ".join(map(as_text, call.args.values())), 40)
        name = f"{call.name} ({task})" if task else call.name
    anchor = f"call-{call.key}"
    if not call.child:
        return Lane(name, anchor, [], call.work, extent, [])
    model, actions, inner = _divide(call.child.steps.values())
    return Lane(name, anchor, model, actions, extent, inner)


def _find_extent(calls: Iterable[CallEntry], whole: Span) -> Span:
    periods = [call.period for call in calls if call.period] or [whole]
    return Span(min(span.start for span in periods), max(span.end for span in periods))


class Axis:
    """Places times from 0 to `WIDTH`. Long breaks are shortened, or they would hide the work."""

    def __init__(self, whole: Span, work: Sequence[Span]) -> None:
        self.whole = whole
        room = count_seconds(work) * _SHARE_OF_BREAKS
        longest = max(room, _SHORTEST_BREAK)
        self.breaks: list[Span] = []
        if count_seconds(work) < whole.seconds * _LEAST_SHARE_OF_WORK:
            self.breaks = [gap for gap in find_gaps(work, whole) if gap.seconds > longest]
        self._starts = [gap.start for gap in self.breaks]
        rest = whole.seconds - self.break_seconds
        self._per_break = min(rest * _SHARE_OF_BREAKS / max(len(self.breaks), 2), longest)
        self._length = rest + self._per_break * len(self.breaks) or 1

    @property
    def break_seconds(self) -> float:
        return count_seconds(self.breaks)

    def place(self, time: float) -> float:
        seconds = time - self.whole.start
        for gap in self.breaks[: bisect(self._starts, time)]:
            passed = min(time - gap.start, gap.seconds)
            seconds -= passed * (1 - self._per_break / gap.seconds)
        return WIDTH * seconds / self._length

    def draw(self, spans: Sequence[Span]) -> str:
        """Returns an SVG path of a bar for each span, in a box that is 1 high."""
        return "".join(self._draw_bars(spans))

    def _draw_bars(self, spans: Sequence[Span]) -> Iterator[str]:
        for span in spans:
            # A brief span stays visible, unless so many would fill the lane.
            least = min(4, 40 / len(spans))
            left = min(self.place(span.start), WIDTH - least)
            right = max(self.place(span.end), left + least)
            yield f"M{left:.2f} 0H{right:.2f}V1H{left:.2f}z"
