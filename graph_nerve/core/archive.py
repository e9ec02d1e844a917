"""The public messages as an archive, in which everything that has left the window has an id.

12.1   the output of the first call of step 12
m7     the seventh message, if it is no output of this agent's own calls
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from langchain_core.messages import AIMessage, AnyMessage, ToolCall, ToolMessage

from graph_nerve.core.conversation import facts_of
from graph_nerve.core.secrets import Mask
from graph_nerve.core.text import as_text, shorten

_KEY_IN_ID = re.compile(r"[-/](\d+\.\d+)$")  # A result's id ends with its call's key.
_LONGEST_DETAIL = 80


@dataclass(frozen=True)
class Entry:
    """A message with its id. A result also has the call that it answers."""

    id: str
    message: AnyMessage
    call: ToolCall | None = None

    @property
    def is_from_user(self) -> bool:
        """Whether it is the user's message, or their answer to a question."""
        return self.message.type == "human" or bool(self.call and self.call["name"] == "ask_user")

    @property
    def text(self) -> str:
        calls = self.message.tool_calls if isinstance(self.message, AIMessage) else []
        lines = [self.message.text, *(f"{call['name']} {as_text(call['args'])}" for call in calls)]
        for file in facts_of(self.message).get("attachments", []):
            line = f"(attached: {file['name']})"
            if file["file"].startswith("output-"):
                name = file["file"].removeprefix("output-")
                line = f"(attached: {file['name']}; read_output with id {name} shows it)"
            lines.append(line)
        return "\n".join(filter(None, lines))

    def describe_call(self, mask: Mask) -> str:
        """Returns a line with the id, the action, its arguments and how it ended."""
        assert self.call and isinstance(self.message, ToolMessage)
        # The shortest come first, so that a file's path is not crowded out by its content.
        args = self.call["args"].items()
        values = sorted((value for _, value in args if isinstance(value, str)), key=len)
        values += [f"{name}={as_text(value)}" for name, value in args if not isinstance(value, str)]
        ending = "ok"
        if self.message.status == "error":
            ending = f"failed ({_one_line(mask(self.message.text))})"
        call = f"{self.call['name']} {_one_line(mask(' '.join(values)))}".strip()
        return f"{self.id} {call}: {ending}"


def list_entries(messages: Sequence[AnyMessage]) -> list[Entry]:
    entries = []
    calls: dict[str | None, ToolCall] = {}
    for number, message in enumerate(messages, 1):
        entry = Entry(f"m{number}", message)
        if isinstance(message, AIMessage):
            calls |= {call["id"]: call for call in message.tool_calls}
        elif isinstance(message, ToolMessage):
            key = _KEY_IN_ID.search(message.id or "")
            entry = Entry(key[1] if key else entry.id, message, calls.get(message.tool_call_id))
        entries.append(entry)
    return entries


def _one_line(text: str) -> str:
    return shorten(" ".join(text.split()), _LONGEST_DETAIL)
