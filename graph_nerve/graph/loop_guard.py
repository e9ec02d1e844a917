"""Detecting a model that keeps repeating its calls, or keeps sending invalid replies."""

import zlib

from langchain_core.messages import AIMessage, AnyMessage

from graph_nerve.core.state import Streaks
from graph_nerve.prompt.render import CLOCK_LINE

WARN_AT, STUCK_AT = 3, 5
_REMEMBERED_STEPS = 8


def after_step(streaks: Streaks, step: list[AnyMessage]) -> Streaks:
    """Updates `repeats`: a new step sets it to 1, and each repeat of a recent step adds 1."""
    reply, *results = step
    calls = reply.tool_calls if isinstance(reply, AIMessage) else []
    sent = [(call["name"], call["args"]) for call in calls] or reply.text
    received = [CLOCK_LINE.sub("", result.text) for result in results]
    digest, recent = zlib.crc32(repr((sent, received)).encode()), streaks.get("recent", [])
    if digest in recent:
        return streaks | {"repeats": streaks["repeats"] + 1}
    return streaks | {"recent": [*recent, digest][-_REMEMBERED_STEPS:], "repeats": 1}


def warning_for(streaks: Streaks) -> str | None:
    if streaks.get("invalid", 0) >= WARN_AT:
        return "You keep sending invalid replies. The run will be stopped if that goes on."
    if streaks.get("repeats", 0) >= WARN_AT:
        return "You keep repeating a call with the same result. Do something else, or finish."
    return None


def why_stuck(streaks: Streaks) -> str | None:
    if streaks.get("invalid", 0) >= STUCK_AT:
        return f"the model sent {STUCK_AT} invalid replies in a row"
    if streaks.get("repeats", 0) >= STUCK_AT:
        return "the model kept repeating the same calls with the same results"
    return None
