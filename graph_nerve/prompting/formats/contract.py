"""What every call format takes and gives.

History is kept in one form, as native calls with their results. A format rewrites it for each
request, so a run can change format or model at any step.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from graph_nerve.core.outcome import Call
from graph_nerve.prompting.window import steps_of
from graph_nerve.tools.action import Action


@dataclass(frozen=True)
class Turn:
    system: str
    task: str
    history: Sequence[AnyMessage]
    actions: dict[str, Action]
    briefing: str
    """Everything that the tasklet's author and the user wrote for the model."""
    after_cut: bool = False


@dataclass(frozen=True)
class Reply:
    text: str
    calls: list[Call]
    original: AIMessage | None = None
    """Kept when a provider needs its own reply back, as with signed reasoning."""


class Ask(Protocol):
    def __call__(
        self,
        system: str,
        messages: Sequence[AnyMessage],
        *,
        tools: list[dict[str, Any]] | None = None,
        schema: dict[str, Any] | None = None,
        max_tokens: int | None = None,
    ) -> AIMessage: ...


class CallFormat(Protocol):
    HOW_TO_CALL: str
    """Follows the explanation of an invalid reply."""

    def instructions(self, turn: Turn) -> str:
        """What the format adds to every request, for measuring it."""

    def tokens_per_step(self, turn: Turn) -> int:
        """What it adds to each step of the history."""

    def reply(self, turn: Turn, ask: Ask) -> Reply: ...


def native_calls(message: AIMessage) -> list[Call]:
    calls = [
        Call(name=call["name"], args=call["args"], id=call["id"] or "")
        for call in message.tool_calls
    ]
    problem = "its arguments are not a valid JSON object"
    return calls + [
        Call(name=call["name"] or "unnamed", args={}, id=call["id"] or "", problem=problem)
        for call in message.invalid_tool_calls
    ]


def as_dialogue(
    turn: Turn, write: Callable[[AIMessage], str], read: Callable[[list[AnyMessage]], str]
) -> list[AnyMessage]:
    """The history as strictly alternating turns, which some chat templates insist on."""
    dialogue: list[AnyMessage] = [HumanMessage(turn.task)]
    for reply, *results in steps_of(turn.history):
        is_call = isinstance(reply, AIMessage) and reply.tool_calls
        said = write(reply) if is_call and isinstance(reply, AIMessage) else reply.text
        dialogue += [AIMessage(said), HumanMessage(read(results))]
    return dialogue


def labelled(result: AnyMessage) -> str:
    if not isinstance(result, ToolMessage):
        return result.text
    return f"Result of {result.name}:\n{result.text}"
