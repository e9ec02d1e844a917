"""The interface of a call format, and the helpers that the formats share.

History is kept in one form, as native calls with their results. A format rewrites it for each
request, so a run can change format or model at any step.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolMessage

from graph_nerve.actions.action import Action
from graph_nerve.core.outcome import Call
from graph_nerve.models.history import is_filler
from graph_nerve.models.replies import without_reasoning
from graph_nerve.prompt.pictures import pictures_of
from graph_nerve.prompt.window import split_steps


@dataclass(frozen=True)
class Prompt:
    """What a call format makes a request of."""

    system: str
    task: str
    history: Sequence[AnyMessage]
    actions: dict[str, Action]
    output: dict[str, Any] | None = None
    """The schema that the result must fit."""
    must_call: bool = False
    """Whether the server should force the reply to be a call."""
    hidden: Collection[str] = ()
    """Those of `actions` that the model may call, but is not shown."""
    wants_name_only: bool = False
    """Whether the required call is to stop at its action's name."""
    unlisted: dict[str, Action] = field(default_factory=dict)
    """The MCP tools that are not loaded. A reply may call them too."""

    @property
    def known_actions(self) -> dict[str, Action]:
        return self.actions | self.unlisted


@dataclass(frozen=True)
class Reply:
    """A reply, with its calls decoded."""

    text: str
    calls: list[Call]
    original: AIMessage | None = None
    """The reply as it came. None if the server could not read it."""


class SendRequest(Protocol):
    """Sends one request, and returns the reply."""

    def __call__(
        self,
        system: str,
        messages: Sequence[AnyMessage],
        *,
        tools: list[dict[str, Any]] | None = None,
        schema: dict[str, Any] | None = None,
        must_call: bool = False,
        hidden_tools: Sequence[dict[str, Any]] = (),
        wants_name_only: bool = False,
    ) -> AIMessage: ...


class CallFormat(Protocol):
    """A way to write actions into a request, and to read calls from a reply."""

    HOW_TO_CALL: str
    """The hint that the model gets after it is told why its reply was invalid."""
    TOKENS_PER_STEP: int
    """The tokens that the format adds to each step of the history."""

    def instructions(self, prompt: Prompt) -> str:
        """Returns the text that the format adds to every request, so that it can be measured."""

    def reply(self, prompt: Prompt, ask: SendRequest) -> Reply: ...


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


def as_dialogue(prompt: Prompt, encode: Callable[[AIMessage], str]) -> list[AnyMessage]:
    """Returns the history as alternating user and model turns, as some chat templates require."""
    dialogue: list[AnyMessage] = [HumanMessage(prompt.task)]
    for reply, *results in split_steps(prompt.history):
        if is_filler(reply):  # Results are the user's turn here, so a message can join them.
            results = [dialogue.pop(), *results]
        elif isinstance(reply, AIMessage):
            dialogue.append(AIMessage(encode(_drop_reasoning(reply))))
        else:  # The conversation opens with several messages of the user's.
            results = [dialogue.pop(), reply, *results]
        text, names = "\n\n".join(map(_label_result, results)), pictures_of(*results)
        dialogue.append(HumanMessage(text, additional_kwargs={"pictures": names} if names else {}))
    return dialogue


def _drop_reasoning(reply: AIMessage) -> AIMessage:
    return reply.model_copy(update={"content": without_reasoning(reply.text)})


def _label_result(result: AnyMessage) -> str:
    if not isinstance(result, ToolMessage):
        return result.text
    return f"Result of {result.name}:\n{result.text}"
