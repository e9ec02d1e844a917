"""Detecting a model that keeps repeating its calls, or keeps sending invalid replies."""

import zlib
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage

from graph_nerve.core.state import Progress
from graph_nerve.prompting.render import CLOCK_LINE

WARN_AT, STUCK_AT = 3, 5
_REMEMBERED_STEPS = 8


def after_reply(progress: Progress, invalid: bool, cut_history: bool) -> Progress:
    in_a_row = progress.get("invalid", 0) + 1 if invalid else 0
    return progress | {"invalid": in_a_row, "cut_history": cut_history}


def after_step(progress: Progress, step: list[AnyMessage]) -> Progress:
    """Updates `repeats`: a new step sets it to 1, and each repeat of a recent step adds 1."""
    reply, *results = step
    calls = reply.tool_calls if isinstance(reply, AIMessage) else []
    if any(call["name"] == "wait" for call in calls):  # Polling is meant to repeat.
        return progress | {"recent": [], "repeats": 0}
    sent = [(call["name"], call["args"]) for call in calls] or reply.text
    received = [CLOCK_LINE.sub("", result.text) for result in results]
    digest, recent = zlib.crc32(repr((sent, received)).encode()), progress.get("recent", [])
    if digest in recent:
        return progress | {"repeats": progress["repeats"] + 1}
    return progress | {"recent": [*recent, digest][-_REMEMBERED_STEPS:], "repeats": 1}


def warning_for(progress: Progress) -> str | None:
    if progress.get("invalid", 0) >= WARN_AT:
        return "You keep sending invalid replies. The run will be stopped if that goes on."
    if progress.get("repeats", 0) >= WARN_AT:
        return "You keep repeating a call with the same result. Do something else, or finish."
    return None


def why_stuck(progress: Progress) -> str | None:
    if progress.get("invalid", 0) >= STUCK_AT:
        return f"the model sent {STUCK_AT} invalid replies in a row"
    if progress.get("repeats", 0) >= STUCK_AT:
        return "the model kept repeating the same calls with the same results"
    return None


def checksum(state: Mapping[str, Any]) -> int:
    """Hashes goal, plan and memory, to detect a person's edit that the model has not been told."""
    return zlib.crc32(repr([state.get(key) for key in ("goal", "plan", "memory")]).encode())
