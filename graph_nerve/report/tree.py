"""A run as a tree: a track holds steps, a step holds calls, and a call may hold a track."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any, NamedTuple

from graph_nerve.core import changes, events
from graph_nerve.core.events import Attachment
from graph_nerve.core.keys import CallKey
from graph_nerve.core.run import RunSummary, apply_event
from graph_nerve.core.text import shorten
from graph_nerve.core.usage import Usage
from graph_nerve.report.spans import Span, count_seconds


class Edit(NamedTuple):
    """One change to the state, as the report shows it."""

    part: str
    verb: str
    name: str = ""
    old: str | None = None
    new: str | None = None


def apply_changes(state: RunSummary, made: list[changes.Change]) -> list[Edit]:
    """Applies the changes to `state`, and returns what they added, changed or removed.

    That has to be worked out, as events carry only the new value.
    """
    edits: list[Edit] = []
    for change in made:
        match change:
            case changes.SetGoal():
                edits += _value_edits("goal", "", state.goal, change.text)
            case changes.SetMemory():
                edits += _value_edits(
                    "memory", change.key, state.memory.get(change.key), change.text
                )
            case changes.SetVariable():
                old = state.variables.get(change.name)
                edits += _value_edits("variable", change.name, old, change.value)
            case changes.SetPlan():
                edits += _plan_edits(state.plan, change.steps)
        apply_event(state, events.StateEdited(changes=[change]))
    return edits


def _value_edits(part: str, name: str, old: str | None, new: str | None) -> Iterator[Edit]:
    if old == new:
        return
    if old is None:
        yield Edit(part, "added", name, old, new)
    elif new is None:
        yield Edit(part, "removed", name, old, new)
    else:
        yield Edit(part, "changed", name, old, new)


def _plan_edits(old: list[changes.PlanStep], new: list[changes.PlanStep]) -> Iterator[Edit]:
    texts = [step["text"] for step in old], [step["text"] for step in new]
    for tag, old_start, old_end, new_start, new_end in SequenceMatcher(
        None, *texts, autojunk=False
    ).get_opcodes():
        if tag == "equal":
            for was, step in zip(old[old_start:old_end], new[new_start:new_end], strict=True):
                if was != step:
                    yield Edit("plan", "done" if step["done"] else "reopened", new=step["text"])
        else:
            yield from (
                Edit("plan", "removed", old=step["text"]) for step in old[old_start:old_end]
            )
            yield from (Edit("plan", "added", new=step["text"]) for step in new[new_start:new_end])


@dataclass
class Note:
    """An event that the report shows as a line of text."""

    tone: str
    text: str
    edited: list[Edit] = field(default_factory=list)
    quoted: str | None = None
    time: float | None = None


@dataclass
class Turn:
    """A later message of the user's."""

    number: int
    text: str
    attachments: list[Attachment]
    time: float


@dataclass
class CallEntry:
    """A call, with its approval and its outcome."""

    name: str
    args: dict[str, Any] = field(default_factory=dict)
    key: str = ""
    command: str | None = None
    """The text that a person was asked to approve."""
    approved: bool | None = None
    grounds: str = ""
    """Who answered, and what the answer covers."""
    question: str | None = None
    answer: str | None = None
    notes: list[Note] = field(default_factory=list)
    started: bool = False
    finished: events.ActionFinished | None = None
    edited: list[Edit] = field(default_factory=list)
    file_change: events.FileChanged | None = None
    is_undone: bool = False
    child: "Track | None" = None
    value: str | None = None
    """An item's value. Runs of earlier releases don't have it."""
    period: Span | None = None
    """From its first event to its last, or to the run's last while it is unfinished."""
    running: list[Span] = field(default_factory=list)
    has_items: bool = False
    is_blamed: bool = False

    @property
    def work(self) -> list[Span]:
        """When it was at work. An agent or items inside it may have waited in between."""
        if self.child and self.child.start:
            return self.child.work
        return [] if self.has_items else self.running

    @property
    def seconds(self) -> float:
        return count_seconds(self.work)

    @property
    def is_item(self) -> bool:
        key = CallKey(self.key)
        return key.item_number is not None and key == key.first_link

    @property
    def has_failed(self) -> bool:
        return bool(self.finished and self.finished.error)

    @property
    def is_waiting(self) -> bool:
        is_asking = self.question is not None and self.answer is None
        needs_approval = self.command is not None and self.approved is None and not self.started
        return not self.finished and (is_asking or needs_approval)

    @property
    def has_problem(self) -> bool:
        return self.is_blamed or self.has_failed or bool(self.child and self.child.has_problem)

    @property
    def label(self) -> str:
        """Its round and its item, if it is part of a stage."""
        key = CallKey(self.key)
        if key != key.first_link:
            return ""
        numbers = {"round": key.round_number, "item": key.item_number}
        label = " / ".join(f"{unit} {number}" for unit, number in numbers.items() if number)
        return f"{label} ({shorten(self.value, 60)})" if self.value else label


@dataclass
class Step:
    """A reply and its calls, or a workflow's stage."""

    number: int
    stage: bool = False
    name: str = ""
    """A stage's name."""
    time: float | None = None
    """The time of its first event."""
    asking: list[Span] = field(default_factory=list)
    hooks: list[Span] = field(default_factory=list)
    has_left_loop: bool = False
    """Whether a stage's `until` has come true."""
    requests: list[int] = field(default_factory=list)
    """The indexes of its requests among the run's `model_asked` events."""
    summary_requests: list[int] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    reply: events.ModelReplied | None = None
    actions: dict[str, CallEntry] = field(default_factory=dict)
    unreached: dict[str, CallEntry] = field(default_factory=dict)
    """The reply's calls with no event yet. Kept apart, so that a chain's links show before them."""
    model: Usage = field(default_factory=Usage)
    """It includes the tracks nested in the step."""
    known_cost: float = 0
    """The cost of those of its requests that have a price."""
    is_blamed: bool = False
    """Whether the run, or its agent, stopped short because of this step."""

    @property
    def has_problem(self) -> bool:
        return self.is_blamed or any(call.has_problem for call in self.actions.values())

    @property
    def label(self) -> str:
        return f"stage {self.name or self.number}" if self.stage else f"step {self.number}"

    @property
    def calls(self) -> list[CallEntry]:
        """Its calls. A stage's items are in their own order, whichever began first."""
        calls = [*self.actions.values(), *(call for call in self.unreached.values() if call.name)]
        if self.stage:
            calls.sort(key=lambda call: CallKey(call.key).order)
        return calls

    @property
    def work(self) -> list[Span]:
        """When the model, a call or a hook was at work in it."""
        in_calls = (span for call in self.actions.values() for span in call.work)
        return [*self.asking, *self.hooks, *in_calls]

    @property
    def seconds(self) -> float:
        return count_seconds(self.work)


@dataclass
class Track:
    """What one agent, stage or query did."""

    state: RunSummary = field(default_factory=RunSummary)
    start: events.RunStarted | None = None
    items: list[Step | Note | Turn] = field(default_factory=list)
    steps: dict[int, Step] = field(default_factory=dict)
    calls: dict[str, tuple[Step, CallEntry]] = field(default_factory=dict)
    latest: tuple[Step, CallEntry] | None = None
    turns: int = 1
    seconds: float = 0
    """For the run's own track: how long a process has worked on it."""

    @property
    def work(self) -> list[Span]:
        return [span for step in self.steps.values() for span in step.work]

    @property
    def model(self) -> Usage:
        return sum((step.model for step in self.steps.values()), Usage())

    @property
    def known_cost(self) -> float:
        return sum(step.known_cost for step in self.steps.values())

    @property
    def has_problem(self) -> bool:
        return any(step.has_problem for step in self.steps.values())

    @property
    def innermost(self) -> "Track":
        """The stage or sub-agent that is under way, or else this track."""
        call = self.latest[1] if self.latest else None
        child = call.child if call and not call.finished else None
        if child and child.start and child.state.status == "running":
            return child.innermost
        return self

    def step(self, number: int) -> Step:
        """Returns the step with this number, and adds it in its place if it is new."""
        if number in self.steps:
            return self.steps[number]
        step = Step(number)
        if self.steps and number < next(reversed(self.steps)):  # Stages start in any order.
            following = next(later for later in self.steps.values() if later.number > number)
            self.items.insert(self.items.index(following), step)
            self.steps = dict(sorted({**self.steps, number: step}.items()))
        else:
            self.items.append(step)
            self.steps[number] = step
        return step

    def take_notes(self) -> list[Note]:
        """Pops the notes after the last step, such as a pause, for a step that goes on."""
        notes: list[Note] = []
        while isinstance(last := self.items[-1], Note):
            notes.insert(0, last)
            self.items.pop()
        return notes

    def action(self, event: events.BaseEvent, name: str = "") -> CallEntry:
        """Returns the event's call, which is added if it is new, and makes it the latest."""
        step = self.step(event.step)
        if event.key not in step.actions:
            step.actions[event.key] = step.unreached.pop(event.key, CallEntry(name, key=event.key))
        step.stage = step.stage or not CallKey(event.key).is_call
        if step.actions[event.key].is_item:
            whole = step.actions.get(CallKey(event.key).without_item)
            if whole:
                whole.has_items = True
        step.actions[event.key].notes += self.take_notes()
        self.latest = self.calls[event.key] = step, step.actions[event.key]
        return step.actions[event.key]
