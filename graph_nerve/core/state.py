"""The typed state of a tasklet's graph: plain data and LangChain messages."""

from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

from langchain_core.messages import AnyMessage, convert_to_messages
from langgraph.channels.delta import DeltaChannel
from typing_extensions import TypedDict  # typing's gives Studio empty schemas on Python 3.11

from graph_nerve.core.changes import PlanStep, Status, merge
from graph_nerve.core.outcome import Call
from graph_nerve.core.secrets import Marks
from graph_nerve.core.usage import Usage

T = TypeVar("T")


def _take_latest(current: T, writes: Sequence[T]) -> T:
    return writes[-1]


def _extend(current: list[Any], writes: Sequence[list[Any]]) -> list[Any]:
    """Appends messages. A graph's input may give them as dictionaries or pairs."""
    return [*current, *convert_to_messages([item for write in writes for item in write])]


class TaskInput(TypedDict, total=False):
    prompt: str
    variables: dict[str, str]


class Input(TaskInput, total=False):
    messages: list[AnyMessage]
    """The user's next message in a conversation. With `prompt` instead, a new task begins."""


class Output(TypedDict, total=False):
    status: Status
    result: Any
    goal: str
    plan: list[PlanStep]
    memory: dict[str, str]
    variables: dict[str, str]
    usage: dict[str, Any]
    messages: list[AnyMessage]


class Progress(TypedDict, total=False):
    """What the loop guards count, and what has been cut short to fit."""

    recent: list[int]
    """Checksums of the latest distinct steps: their calls and results."""
    repeats: int
    invalid: int
    """Invalid replies in a row."""
    told: int
    """A checksum of the goal, plan and memory as the model last knew them."""
    texts: int
    """Replies in a row that had text and no call."""
    text: str
    """The text of those replies, used as the result if the run ends without one."""
    calls_left: int
    """How many of the state's `calls` come after the pending one."""
    cut_reply: bool
    """Whether the last reply was cut off at the output limit."""
    cut_output: bool
    cut_history: bool
    is_chat: bool
    """Whether the turn came as a graph's `messages` input, so that a text reply ends it."""
    length: int
    """How many messages the state held after its latest call. Any more are a graph's input."""


class ModelProfile(TypedDict):
    """What the run has learnt about its model. It is valid until `identity` changes."""

    identity: str
    call_format: str
    context_window: int


class State(TypedDict, total=False):
    # A delta channel stores only the writes, so that checkpoints don't each repeat the whole value.
    prompt: Annotated[str, DeltaChannel(_take_latest)]
    variables: Annotated[dict[str, str], DeltaChannel(merge)]
    marks: Annotated[dict[str, Marks], DeltaChannel(merge)]
    """For a variable, the places in its value where a secret was masked."""
    goal: Annotated[str, DeltaChannel(_take_latest)]
    plan: Annotated[list[PlanStep], DeltaChannel(_take_latest)]
    memory: Annotated[dict[str, str], DeltaChannel(merge)]
    thoughts: Annotated[list[str], DeltaChannel(_take_latest)]
    messages: Annotated[list[AnyMessage], DeltaChannel(_extend, snapshot_frequency=500)]
    """The system prompt, the task, then as much history as fits a request."""
    summary: Annotated[str, DeltaChannel(_take_latest)]
    """The model's summary of the history that has been cut."""
    status: Status
    result: Any
    step: int
    turn: int
    """How many of the run's later user messages have joined the history."""
    new_goal: str | None
    """Set by think when a task or a turn begins, for update_state to fold in."""
    usage: dict[str, Any]
    calls: Annotated[list[Call], DeltaChannel(_take_latest)]
    """The calls of the most recent reply that made more than one."""
    pending: list[Call]
    """The call to run now. In checkpoints of format 002, the reply's later calls follow it."""
    early: Annotated[dict[str, dict[str, Any]], DeltaChannel(merge)]
    """The outcomes of the calls that ran beside an earlier one, by key, until their turn."""
    outcome: dict[str, Any] | None
    progress: Progress
    model: ModelProfile


def pending_call(state: State) -> Call | None:
    return next(iter(state.get("pending", ())), None)


def usage_of(state: State) -> Usage:
    return Usage(**state.get("usage", {}))
