"""Working out what each change did to the state, since events carry only the new value."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import NamedTuple

from graph_nerve.core import changes, events
from graph_nerve.core.run import RunSummary, apply_event


class Edit(NamedTuple):
    """One change to the state, as the report shows it."""

    part: str
    verb: str
    name: str = ""
    old: str | None = None
    new: str | None = None


def apply(state: RunSummary, made: list[changes.Change]) -> list[Edit]:
    """Applies the changes to `state`, and returns what they added, changed or removed."""
    edits: list[Edit] = []
    for change in made:
        match change:
            case changes.SetGoal():
                edits += _value("goal", "", state.goal, change.text)
            case changes.SetMemory():
                edits += _value("memory", change.key, state.memory.get(change.key), change.text)
            case changes.SetVariable():
                old = state.variables.get(change.name)
                edits += _value("variable", change.name, old, change.value)
            case changes.SetPlan():
                edits += _plan(state.plan, change.steps)
        apply_event(state, events.StateEdited(changes=[change]))
    return edits


def _value(part: str, name: str, old: str | None, new: str | None) -> Iterator[Edit]:
    if old != new:
        verb = "added" if old is None else "removed" if new is None else "changed"
        yield Edit(part, verb, name, old, new)


def _plan(old: list[changes.PlanStep], new: list[changes.PlanStep]) -> Iterator[Edit]:
    texts = [step["text"] for step in old], [step["text"] for step in new]
    for tag, a, a_end, b, b_end in SequenceMatcher(None, *texts, autojunk=False).get_opcodes():
        if tag == "equal":
            for was, step in zip(old[a:a_end], new[b:b_end], strict=True):
                if was != step:
                    yield Edit("plan", "done" if step["done"] else "reopened", new=step["text"])
        else:
            yield from (Edit("plan", "removed", old=step["text"]) for step in old[a:a_end])
            yield from (Edit("plan", "added", new=step["text"]) for step in new[b:b_end])
