"""The changes to the state that an action can ask for. There are no others."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from graph_nerve.core.secrets import Marks, Mask

T = TypeVar("T")

RESULT = ""
"""The key under which the state's `marks` holds the marks of the result."""
Status = Literal[
    "queued",
    "running",
    "complete",
    "impossible",
    "limit",
    "stuck",
    "failed",
    "paused",
    "interrupted",
    "cancelled",
]


class PlanStep(TypedDict):
    """One step of a plan."""

    text: str
    done: bool


class KnownJob(TypedDict):
    """A background job, as the model last heard of it."""

    number: int
    handle: str
    """Its key among the jobs of the process that started it."""
    command: str
    is_running: bool


class _Change(BaseModel, frozen=True):
    """The base of every change to the state."""

    def mask(self, mask: Mask) -> Self:
        texts = self.model_dump(exclude={"kind"})
        return self.model_copy(update={name: mask(value) for name, value in texts.items()})


class SetGoal(_Change, frozen=True):
    """Replaces the goal."""

    kind: Literal["goal"] = "goal"
    text: str


class SetPlan(_Change, frozen=True):
    """Replaces the plan."""

    kind: Literal["plan"] = "plan"
    steps: list[PlanStep]

    def mask(self, mask: Mask) -> Self:
        steps = [step | {"text": mask(step["text"])} for step in self.steps]
        return self.model_copy(update={"steps": steps})


class SetThoughts(_Change, frozen=True):
    """Replaces the scratch pad."""

    kind: Literal["thoughts"] = "thoughts"
    thoughts: list[str]


class SetMemory(_Change, frozen=True):
    """Saves or deletes one memory."""

    kind: Literal["memory"] = "memory"
    key: str
    text: str | None
    """None deletes the memory."""


class SetVariable(_Change, frozen=True):
    """Sets one variable."""

    kind: Literal["variable"] = "variable"
    name: str
    value: str
    marks: Marks | None = None
    """Where a secret was masked in `value`, as opposed to text that looks like a placeholder."""

    def mask(self, mask: Mask) -> Self:
        value, marks = mask.mask_and_mark(self.value)
        return self.model_copy(update={"value": value, "marks": marks})


class SetJob(_Change, frozen=True):
    """Records what the model has been told of a job."""

    kind: Literal["job"] = "job"
    job: KnownJob

    def mask(self, mask: Mask) -> Self:
        return self.model_copy(update={"job": self.job | {"command": mask(self.job["command"])}})


class LoadTools(_Change, frozen=True):
    """Adds MCP tools to those that a request lists. The last is the best match."""

    kind: Literal["tools"] = "tools"
    names: list[str]


class Finish(_Change, frozen=True):
    """Ends the task."""

    kind: Literal["finish"] = "finish"
    status: Status
    result: Any
    marks: Marks | None = None

    def mask(self, mask: Mask) -> Self:
        marks = mask.mask_and_mark(self.result)[1] if isinstance(self.result, str) else {}
        return self.model_copy(update={"result": mask(self.result), "marks": marks})


Change = Annotated[
    SetGoal | SetPlan | SetThoughts | SetMemory | SetVariable | SetJob | LoadTools | Finish,
    Field(discriminator="kind"),
]


def to_state_update(changes: Iterable[Change]) -> dict[str, Any]:
    """Returns the state update for `changes`. `memory`, `variables` and `marks` are patches."""
    patch: dict[str, Any] = {}
    for change in changes:
        match change:
            case SetGoal():
                patch["goal"] = change.text
            case SetPlan():
                patch["plan"] = change.steps
            case SetThoughts():
                patch["thoughts"] = change.thoughts
            case SetMemory():
                patch.setdefault("memory", {})[change.key] = change.text
            case SetVariable():
                patch.setdefault("variables", {})[change.name] = change.value
                patch.setdefault("marks", {})[change.name] = change.marks
            case Finish():
                patch.update(status=change.status, result=change.result)
                patch.setdefault("marks", {})[RESULT] = change.marks
    return patch


def merge(current: Mapping[str, T], patches: Iterable[Mapping[str, T | None]]) -> dict[str, T]:
    """Returns `current` with the patches applied in order. A value of None deletes its key."""
    merged = dict(current)
    for patch in patches:
        for key, value in patch.items():
            merged.pop(key, None)
            if value is not None:
                merged[key] = value
    return merged


def with_latest(names: Iterable[str], latest: Iterable[str]) -> list[str]:
    """Returns the names with `latest` at their end, each once."""
    return list(merge(dict.fromkeys(names, True), [dict.fromkeys(latest, True)]))


def format_plan(plan: Iterable[PlanStep]) -> str:
    return "\n".join(
        f"{position}. [{'x' if step['done'] else ' '}] {step['text']}"
        for position, step in enumerate(plan, 1)
    )
