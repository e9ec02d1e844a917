"""Folding events into a tree: a track holds steps, a step holds calls, a call may hold a track."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from graph_nerve.apps.report import edits
from graph_nerve.core import events
from graph_nerve.core.run import RunSummary
from graph_nerve.core.usage import Usage
from graph_nerve.views.text import format_resumption


@dataclass
class Note:
    tone: str
    text: str
    edited: list[edits.Edit] = field(default_factory=list)


@dataclass
class CallEntry:
    name: str
    args: dict[str, Any] = field(default_factory=dict)
    command: str | None = None
    """The text that a person was asked to approve."""
    approved: bool | None = None
    notes: list[Note] = field(default_factory=list)
    started: bool = False
    finished: events.ActionFinished | None = None
    edited: list[edits.Edit] = field(default_factory=list)
    child: "Track | None" = None


@dataclass
class Step:
    number: int
    stage: bool = False
    requests: list[int] = field(default_factory=list)
    """The indexes of its requests among the run's `model_asked` events."""
    notes: list[Note] = field(default_factory=list)
    reply: events.ModelReplied | None = None
    actions: dict[str, CallEntry] = field(default_factory=dict)
    unreached: dict[str, CallEntry] = field(default_factory=dict)
    """The reply's calls with no event yet. Kept apart, so that a chain's links show before them."""
    model: Usage = field(default_factory=Usage)
    action_seconds: float = 0
    """The time spent in actions. Like `model`, it includes the tracks nested in the step."""


@dataclass
class Track:
    """What one agent, stage or query did."""

    state: RunSummary = field(default_factory=RunSummary)
    start: events.RunStarted | None = None
    items: list[Step | Note] = field(default_factory=list)
    steps: dict[int, Step] = field(default_factory=dict)
    latest: tuple[Step, CallEntry] | None = None

    def step(self, number: int) -> Step:
        if number not in self.steps:
            self.steps[number] = Step(number)
            self.items.append(self.steps[number])
        return self.steps[number]

    def take_notes(self) -> list[Note]:
        """Pops the notes after the last step, such as a pause: if it goes on, they belong in it."""
        notes: list[Note] = []
        while isinstance(last := self.items[-1], Note):
            notes.insert(0, last)
            self.items.pop()
        return notes

    def action(self, event: events.BaseEvent, name: str = "") -> CallEntry:
        step = self.step(event.step)
        if event.key not in step.actions:
            step.actions[event.key] = step.unreached.pop(event.key, CallEntry(name))
        step.actions[event.key].notes += self.take_notes()
        self.latest = step, step.actions[event.key]
        return step.actions[event.key]


def timeline(history: Iterable[events.Event]) -> Track:
    root, asked = Track(), 0
    for event in history:
        track, around = _place(root, event)
        match event:
            case events.ModelAsked():
                track.step(event.step).requests.append(asked)
                track.step(event.step).notes += track.take_notes()
                asked += 1
            case events.ModelReplied():
                for step in (*around, track.step(event.step)):
                    step.model += event.usage
            case events.ActionFinished():
                for step in (*around, track.step(event.step)):
                    step.action_seconds += event.usage.seconds
        _add(track, event)
    return root


def _place(track: Track, event: events.Event) -> tuple[Track, list[Step]]:
    """Returns the event's track and the steps that enclose it."""
    around = []
    for _ in event.scope:
        if track.latest:  # Calls run one at a time, so a nested event belongs to the latest.
            step, action = track.latest
            around.append(step)
            track = action.child = action.child or Track()
    return track, around


def _add(track: Track, event: events.Event) -> None:
    match event:
        case events.RunStarted():
            track.start, track.state = (
                event,
                RunSummary(goal=event.prompt, variables=event.variables),
            )
        case events.ModelReplied():
            step = track.step(event.step)
            step.reply = event
            step.unreached = {c["key"]: CallEntry(c["name"], c["args"]) for c in event.calls}
        case events.ApprovalRequested():
            action = track.action(event, event.name)
            action.command, action.approved = event.command, None
        case events.ApprovalAnswered():
            track.action(event).approved = event.approved
        case events.ActionStarted():
            action = track.action(event, event.name)
            action.args, action.started = event.args, True
            track.step(event.step).stage = event.key == str(event.step)
        case events.ActionFinished():
            action = track.action(event, event.name)
            action.finished, action.edited = event, edits.apply(track.state, event.changes)
        case events.Notice():
            notes = track.step(event.step).notes if event.step else track.items
            notes.append(Note(event.level, event.text))
        case events.StateEdited():
            track.items.append(
                Note("info", "State edited", edits.apply(track.state, event.changes))
            )
        case events.RunQueued() | events.RunResumed():
            how = format_resumption(event)
            track.items.append(Note("info", how[0].upper() + how[1:]))
        case events.RunFinished(scope=[]):  # A child's ending is its call's outcome.
            reason = f": {event.reason}" if event.reason else ""
            track.items.append(Note(event.status, event.status.capitalize() + reason))
