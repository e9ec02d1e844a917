"""The typed state of a tasklet's graph: plain data and LangChain messages."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, cast

from langchain_core.messages import AIMessage, AnyMessage
from langgraph.channels.delta import DeltaChannel
from langgraph.graph.message import add_messages
from typing_extensions import TypedDict  # typing's gives Studio empty schemas on Python 3.11

from graph_nerve.core.changes import Finish, KnownJob, PlanStep, Status, merge
from graph_nerve.core.outcome import Call, Outcome
from graph_nerve.core.records import ModelProfile
from graph_nerve.core.secrets import Marks
from graph_nerve.core.usage import Usage
from graph_nerve.core.window_edit import WindowFields

T = TypeVar("T")


class TaskInput(TypedDict, total=False):
    """What a workflow's graph takes."""

    prompt: str
    variables: dict[str, str]


class Input(TaskInput, total=False):
    """What a tasklet's graph takes: `messages` for a conversation, or `prompt` for a new task."""

    messages: list[AnyMessage]


class Output(TypedDict, total=False):
    """What a graph returns."""

    status: Status
    result: Any
    gate: dict[str, Any] | None
    goal: str
    plan: list[PlanStep]
    memory: dict[str, str]
    variables: dict[str, str]
    usage: dict[str, Any]
    messages: list[AnyMessage]


class Window(WindowFields, total=False):
    """What the model is sent. It is private: cut to fit, and with our feedback in it."""

    task: str
    messages: list[AnyMessage]
    """The first message, then as much history as fits a request."""
    added: list[AnyMessage]
    """Only in an update: messages to append."""
    unread: list[list[AnyMessage]]
    """The public messages of each turn that has begun since the last request."""
    first_message: str | None
    """The id of the public message that began the task."""
    opening: str
    """The output of the tasklet's `start_with`, which goes before the task."""
    heard: tuple[str | None, int]
    """The id of the last public message that it has been given, and a checksum of them all."""
    is_chat: bool
    """Whether a reply in plain text ends the turn."""
    pinned: dict[str, str]
    """The outputs that outlast a cut, by heading, with the latest last."""


class Streaks(TypedDict, total=False):
    """What the model has done several times in a row. A new turn clears it."""

    recent: list[int]
    """Checksums of the latest distinct steps: their calls and results."""
    repeats: int
    invalid: int
    cut_off: bool
    """Whether the last reply was cut off at the output limit."""
    texts: int
    """Replies that had text and no call."""
    text: str
    """The text of those replies, which is the result if the task ends without one."""
    failed: list[str]
    """The actions whose latest call failed, until a text reply has been answered."""
    was_questioned: bool
    """Whether a text reply after such a failure has been answered with a question."""


def _take_latest(current: T, writes: Sequence[T]) -> T:
    return writes[-1]


class NewMessages(list[AnyMessage]):
    """Messages whose ids are new, so that adding them needs no search of the conversation."""


@dataclass(frozen=True)
class WholeConversation:
    """All the messages of a state that goes back into the graph, whose ids need no checking.

    LangGraph looks at each message of a list, which would make a chat's replay quadratic.
    """

    messages: list[AnyMessage]


def _revive(message: Any) -> Any:
    """LangGraph's server reads stored messages back as dumps, whose usage would be misplaced."""
    if isinstance(message, dict) and message.get("type") == "ai" and "usage_metadata" in message:
        return AIMessage(**message)
    return message


def _add_all(messages: list[Any], writes: Sequence[Any]) -> list[Any]:
    for write in writes:
        if isinstance(write, WholeConversation):
            messages = write.messages
        elif isinstance(write, NewMessages):
            messages = [*messages, *write]
        else:
            write = [*map(_revive, write)] if isinstance(write, list) else write
            messages = cast(list[Any], add_messages(messages, write))
    return messages


def update_window(window: Window, updates: Sequence[Window]) -> Window:
    for update in updates:
        window = window | update
        if added := window.pop("added", None):
            window["messages"] = [*window.get("messages", []), *added]
    return window


def join_window_updates(first: Window, second: Window) -> Window:
    """Returns the one update that does what the two do in turn."""
    earlier = [] if "messages" in second else first.get("added", [])
    return first | second | {"added": [*earlier, *second.get("added", [])]}


class State(TypedDict, total=False):
    """An agent's state. A delta channel keeps a checkpointer from storing a value at each step."""

    prompt: Annotated[str, DeltaChannel(_take_latest)]
    """The graph's input, until think has begun a task with it."""
    messages: Annotated[list[AnyMessage], DeltaChannel(_add_all, snapshot_frequency=500)]
    """The public conversation: the user's messages, calls, their results, and answers."""
    window: Annotated[Window, DeltaChannel(update_window, snapshot_frequency=500)]
    variables: Annotated[dict[str, str], DeltaChannel(merge)]
    marks: Annotated[dict[str, Marks], DeltaChannel(merge)]
    """For a variable, the places in its value where a secret was masked."""
    goal: Annotated[str, DeltaChannel(_take_latest)]
    plan: Annotated[list[PlanStep], DeltaChannel(_take_latest)]
    memory: Annotated[dict[str, str], DeltaChannel(merge)]
    thoughts: Annotated[list[str], DeltaChannel(_take_latest)]
    status: Status
    result: Any
    gate: dict[str, Any] | None
    """The fields of a `Gate`, if one has been applied."""
    step: int
    usage: dict[str, Any]
    pending: list[Call]
    """The calls of the latest reply that have no result yet."""
    outcomes: list[dict[str, Any]]
    """What came of the first of those calls, for update_state to fold."""
    streaks: Streaks
    model: ModelProfile


def apply_update(state: State, update: State) -> State:
    """Returns the state as it will be once the graph has applied a node's update."""
    after = state | update
    if "messages" in update:
        after["messages"] = _add_all(state.get("messages", []), [update["messages"]])
    if "window" in update:
        after["window"] = update_window(state.get("window", {}), [update["window"]])
    if "memory" in update:
        after["memory"] = merge(state.get("memory", {}), [update["memory"]])
    if "variables" in update:
        after["variables"] = merge(state.get("variables", {}), [update["variables"]])
    if "marks" in update:
        after["marks"] = merge(state.get("marks", {}), [update["marks"]])
    return after


def join_updates(first: State, second: State) -> State:
    """Returns one update for two. The second may set no memory, variable or mark."""
    joined = first | second
    if "messages" in first and "messages" in second:
        joined["messages"] = [*first["messages"], *second["messages"]]
    if "window" in first and "window" in second:
        joined["window"] = join_window_updates(first["window"], second["window"])
    return joined


def known_jobs(state: State) -> list[KnownJob]:
    return state.get("window", {}).get("jobs", [])


def job_handles(state: State) -> list[str]:
    return [job["handle"] for job in known_jobs(state)]


def usage_of(state: State) -> Usage:
    return Usage(**state.get("usage", {}))


def end_with(status: Status, reason: str) -> State:
    """Returns the update with which a node ends the task on its own account."""
    ending = Outcome(
        content=reason, error="skipped", changes=[Finish(status=status, result=reason)]
    )
    return State(outcomes=[ending.to_state()])
