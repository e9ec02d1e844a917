"""What the page shows above the timeline: the charts, the conversation and the stages."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple
from unicodedata import east_asian_width

from graph_nerve.context.config import RunConfig
from graph_nerve.core import events
from graph_nerve.core.events import Attachment
from graph_nerve.core.keys import CallKey
from graph_nerve.core.run import FINAL, UNDER_WAY, RunSummary
from graph_nerve.report.blame import Place, find_calls
from graph_nerve.report.tree import Step, Track
from graph_nerve.spec.workflow import Workflow

MAX_BARS = 80


class Bar(NamedTuple):
    """One bar of a chart."""

    first: int
    last: int
    lower: float
    upper: float


@dataclass(frozen=True)
class Chart:
    """A stacked bar chart, ready to draw."""

    bars: list[Bar]
    per_bar: int
    top: float


def chart(values: dict[int, tuple[float, float]]) -> Chart:
    """Lays out two stacked values for each step. In a long run, a bar is the mean of several."""
    numbers = list(values)
    bars = []
    per_bar = math.ceil(len(numbers) / MAX_BARS)
    for start in range(0, len(numbers), per_bar):
        group = numbers[start : start + per_bar]
        lower, upper = (fmean(values[number][part] for number in group) for part in (0, 1))
        bars.append(Bar(group[0], group[-1], lower, upper))
    tallest = max(bar.lower + bar.upper for bar in bars) or 1
    unit = 10 ** math.floor(math.log10(tallest))
    top = next(
        factor * unit
        for factor in (1, 1.2, 1.6, 2, 2.4, 3, 4, 5, 6, 8, 10)
        if factor * unit >= tallest
    )
    return Chart(bars, per_bar, top)


class Message(NamedTuple):
    """One message of a conversation."""

    role: str
    content: Any
    attachments: Sequence[Attachment] = ()
    turn: int | None = None
    """The turn that it begins."""
    ending: str | None = None
    """The status with which it ends a turn."""


def dialogue(config: RunConfig, history: Sequence[events.Event]) -> list[Message]:
    """Returns the messages, or none if the run is one task rather than a conversation."""
    messages = [Message(*earlier) for earlier in config.history]
    turns = 1
    asked = set[tuple[str, str]]()

    def end_turn(status: str, content: Any) -> None:
        if messages and messages[-1].ending:  # A turn that was resumed has only its last ending.
            messages.pop()
        messages.append(Message("assistant", content, ending=status))

    overruled = {
        CallKey(event.key).evaluated_call
        for event in history
        if isinstance(event, events.ActionFinished) and event.error == "denied"
    }
    for event in history:
        match event:
            case events.RunStarted(scope=[]):
                messages.append(Message("user", event.prompt, event.attachments, turns))
            case events.UserMessage():
                turns += 1
                messages.append(Message("user", event.text, event.attachments, turns))
            case events.QuestionAsked() if (event.key, event.question) not in asked:
                asked.add((event.key, event.question))  # A resumed run asks again.
                messages.append(Message("assistant", event.question))
            case events.QuestionAnswered():
                messages.append(Message("user", event.text))
            case events.ActionFinished(scope=[]):  # A fork keeps these, but not the run's endings.
                for change in event.changes:
                    if change.kind == "finish" and event.key not in overruled:
                        end_turn(change.status, change.result)
            case events.RunFinished(scope=[]) if event.status != "paused":
                end_turn(event.status, event.reason or event.result)
    return messages if config.is_chat or turns > 1 else []


class StageView(NamedTuple):
    """A stage, as the graph and its table show it."""

    name: str
    state: str
    step: Step | None
    max_rounds: int | None
    has_items: bool

    @property
    def caption(self) -> str:
        """Its state, and for a loop how far it has come."""
        if not self.max_rounds or not self.step or not self.step.actions:
            return self.state
        rounds = max(CallKey(key).round_number or 1 for key in self.step.actions)
        word = "after" if self.state == "complete" else "at"
        return f"{self.state} {word} round {rounds} of {self.max_rounds}"

    @property
    def width(self) -> int:
        """The pixels that its box needs for its whole name, and for its caption in small type."""
        name = sum(15 if east_asian_width(letter) in "WF" else 9 for letter in self.name)
        return max(name, 7 * len(self.caption)) + 16

    @property
    def items(self) -> str:
        """Such as "26 of 40 items done"."""
        items = [call for call in self.step.calls if call.is_item] if self.step else []
        done = sum(bool(call.finished and not call.finished.error) for call in items)
        return f"{done:,} of {len(items):,} items done" if items else ""


def describe_stages(workflow: Workflow, track: Track, run: RunSummary) -> dict[str, StageView]:
    waiting = {
        place.steps[0].number for place in find_calls(Place(track)) if place.calls[-1].is_waiting
    }
    stages = {}
    for number, name in enumerate(workflow.tasks, 1):
        step = track.steps.get(number)
        spec = workflow.tasks[name]
        state = _state_of(step, run, is_waiting=number in waiting)
        if state == "complete" and spec.until and not _has_left_loop(name, workflow, track, run):
            state = run.status if run.status in UNDER_WAY else "stopped"
        stages[name] = StageView(name, state, step, spec.max_rounds, bool(spec.for_each))
    failed = {name for name, stage in stages.items() if stage.state == "failed"}
    for name, stage in stages.items():
        if stage.state == "skipped" and workflow.ancestors(name) & failed:
            stages[name] = stage._replace(state="blocked")
    return stages


def _has_left_loop(name: str, workflow: Workflow, track: Track, run: RunSummary) -> bool:
    """Runs of earlier releases have no notice of it, so it also goes by what came after."""
    begun = {step.name: step for step in track.steps.values()}
    is_followed = any(name in workflow.ancestors(other) for other in begun if other)
    return begun[name].has_left_loop or is_followed or run.status in FINAL


def _state_of(step: Step | None, run: RunSummary, *, is_waiting: bool) -> str:
    if step is None:
        return "not started"
    if not step.actions:
        return "skipped"
    ends = [call.finished for call in step.actions.values() if not call.is_item]
    if all(ends):
        return "failed" if step.is_blamed or any(end and end.error for end in ends) else "complete"
    may_go_on = run.status in (*UNDER_WAY, "paused")
    if is_waiting and may_go_on:
        return "waiting"
    return run.status if step.is_blamed or may_go_on else "stopped"
