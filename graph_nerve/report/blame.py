"""Finding where a run was when it stopped short."""

from collections.abc import Iterator
from typing import NamedTuple

from graph_nerve.report.tree import CallEntry, Step, Track


class Place(NamedTuple):
    """Work that is under way, with the steps and calls that lead to it, outermost first."""

    track: Track
    steps: tuple[Step, ...] = ()
    calls: tuple[CallEntry, ...] = ()

    def is_in(self, branch: str) -> bool:
        calls = [call.key for call in self.calls]
        stages = [str(step.number) for step in self.steps if step.stage]
        return branch in calls or branch in stages

    @property
    def label(self) -> str:
        """Such as "stage sort / item 27 (plums) / step 2"."""
        parts = []
        for step in self.steps:
            inside = (call for call in self.calls if step.actions.get(call.key) is call)
            parts += [step.label, *(call.label for call in inside)]
        return " / ".join(filter(None, parts))

    @property
    def anchor(self) -> str:
        return f"call-{self.calls[-1].key}" if self.calls else f"step-{self.steps[0].number}"


def find_stops(root: Track, branch: str | None = None) -> list[Place]:
    """Returns the work that was under way in `branch`, the one whose error ended the run."""
    places = [place for place in _find_unfinished(Place(root)) if place.steps]
    if branch:
        return [place for place in places if place.is_in(branch)]
    return places


def blame(places: list[Place]) -> None:
    for place in places:
        for step in place.steps:
            step.is_blamed = True
        for call in place.calls:
            call.is_blamed = True


def find_blamed(root: Track) -> list[Place]:
    """Returns the unfinished work that `blame` has marked."""
    return [
        place
        for place in find_stops(root)
        if place.steps[-1].is_blamed and all(call.is_blamed for call in place.calls)
    ]


def find_calls(place: Place) -> Iterator[Place]:
    """Yields every call inside the place's track, each after the calls inside it."""
    for step in place.track.steps.values():
        for call in step.calls:
            here = Place(place.track, (*place.steps, step), (*place.calls, call))
            if call.child:
                yield from find_calls(here._replace(track=call.child))
            yield here


def _find_unfinished(place: Place) -> Iterator[Place]:
    steps = list(place.track.steps.values())
    if not steps:
        yield place
        return
    # A workflow's stages run side by side, while only an agent's last step can be under way.
    for step in steps if steps[0].stage else steps[-1:]:
        here = place._replace(steps=(*place.steps, step))
        calls = [call for call in step.calls if call.key in step.actions and not call.finished]
        if not calls and not step.stage:
            yield here
        items = [call for call in calls if call.is_item]
        for call in items or calls:
            inside = here._replace(calls=(*place.calls, call))
            if call.child and call.child.start and call.child.state.status == "running":
                yield from _find_unfinished(inside._replace(track=call.child))
            else:
                yield inside
