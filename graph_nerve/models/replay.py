"""The scripted provider: plays replies from a YAML list or a `--record-to` file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from pydantic import ValidationError

from graph_nerve.core.errors import SetupError, TaskletError
from graph_nerve.core.events import EVENT, ModelReplied
from graph_nerve.core.text import count_tokens
from graph_nerve.models.model import REQUEST_KEY, REQUEST_NUMBER
from graph_nerve.spec import document


class Replay(BaseChatModel):
    """A model that plays back replies. Each request carries its number, so a run can resume."""

    source: str
    """Where the replies are written, for messages."""
    replies: list[AIMessage]
    in_branches: dict[str, AIMessage] = {}
    """A recording's replies by key, where branches took them in an order that won't repeat."""
    is_recording: bool = False

    @classmethod
    def of(cls, file: Path) -> Self:
        source = document.read_bytes(file)
        if not source.startswith(b'{"version"'):
            return cls(source=str(file), replies=_read_script(source, file))
        recorded = _read_recording(file)
        in_branches = {event.key: reply for event, reply in recorded if event.branch}
        replies = [reply for _, reply in recorded]
        return cls(source=str(file), replies=replies, in_branches=in_branches, is_recording=True)

    @property
    def _llm_type(self) -> str:
        return "replay"

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Self:
        return self

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **kwargs: Any,
    ) -> ChatResult:
        place = run_manager.metadata if run_manager else {}
        number = place.get(REQUEST_NUMBER, 0)
        by_key = self.in_branches.get(place.get(REQUEST_KEY, ""))
        if not by_key and number >= len(self.replies):
            raise SetupError(f"{self.source} has no reply {number + 1}: add one, or finish sooner")
        reply = (by_key or self.replies[number]).model_copy()
        input_tokens = sum(count_tokens(message.text) for message in messages)
        arguments = "".join(str(call["args"]) for call in reply.tool_calls)
        output_tokens = count_tokens(reply.text + arguments)
        reply.usage_metadata = {
            "input_tokens": input_tokens,
            "output_tokens": output_tokens,
            "total_tokens": input_tokens + output_tokens,
        }
        return ChatResult(generations=[ChatGeneration(message=reply)])


def _read_script(source: bytes, file: Path) -> list[AIMessage]:
    script = document.parse(source, str(file))
    if not isinstance(script, document.Items):
        raise TaskletError(f"{file}:1: a script is a list of replies, like '- task_complete: done'")
    return replies_in(script)


def replies_in(script: document.Items) -> list[AIMessage]:
    replies = []
    for entry, place in zip(script, script.places, strict=True):
        calls = entry if isinstance(entry, list) else [entry]
        if entry is None or isinstance(entry, str):
            replies.append(AIMessage(str(entry or "")))
        elif all(isinstance(call, dict) and len(call) == 1 for call in calls):
            named = [(name, _arguments(value)) for call in calls for name, value in call.items()]
            replies.append(_message("", named))
        else:
            cure = "write text, 'action: payload', 'action: {name: value}', or a list of calls"
            raise TaskletError(f"{place}: this is not a reply: {cure}")
    return replies


def _arguments(value: Any) -> dict[str, Any]:
    """Returns a call's arguments. Top-level scalars stay text, for the action's schema to type."""
    if value is None:
        return {}
    named = value if isinstance(value, dict) else {"payload": value}
    return {
        name: str(item) if isinstance(item, str) else document.parse_scalars(item)
        for name, item in named.items()
    }


def _read_recording(file: Path) -> list[tuple[ModelReplied, AIMessage]]:
    replies = []
    with file.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            try:
                event = EVENT.validate_json(line) if line.strip() else None
            except ValidationError:
                raise TaskletError(f"{file}:{number}: not an event: record the run again") from None
            # A reply with no key went unused. Notes are left out, as a replay may cut elsewhere.
            if isinstance(event, ModelReplied) and event.key and event.purpose != "summary":
                calls = [(call["name"], call["args"]) for call in event.calls if call["name"]]
                replies.append((event, _message(event.text, calls)))
    return replies


def _message(text: str, calls: list[tuple[str, dict[str, Any]]]) -> AIMessage:
    tool_calls = [{"name": name, "args": arguments, "id": None} for name, arguments in calls]
    return AIMessage(text, tool_calls=tool_calls)
