"""Rebuilding whole requests from the differences that events carry."""

from dataclasses import dataclass, field
from typing import Any

from graph_nerve.core.events import ModelAsked


@dataclass(frozen=True)
class Request:
    system: str = ""
    tools: list[dict[str, Any]] = field(default_factory=list)
    messages: list[dict[str, str]] = field(default_factory=list)

    def then(self, asked: ModelAsked) -> "Request":
        return Request(
            self.system if asked.system is None else asked.system,
            self.tools if asked.tools is None else asked.tools,
            self.messages[: asked.kept] + asked.added,
        )

    def __str__(self) -> str:
        parts = [f"[system]\n{self.system}"] if self.system else []
        if self.tools:
            parts.append("[tools]\n" + ", ".join(tool["function"]["name"] for tool in self.tools))
        parts += [f"[{message['role']}]\n{message['content']}" for message in self.messages]
        return "\n\n".join(parts)
