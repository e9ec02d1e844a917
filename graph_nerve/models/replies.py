"""Reading a reply, whichever client brought it: its calls, its answer, and why it ended."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, Literal

from langchain_core.messages import AIMessage

StopReason = Literal["length", "refusal", "filter"]

THOUGHT_TAGS = ("think", "thinking", "thought", "reasoning")
_THOUGHT = re.compile(rf"\s*<({'|'.join(THOUGHT_TAGS)})>.*?(</\1>\s*|\Z)", re.DOTALL)
_DECODER = json.JSONDecoder(strict=False)
_ENDINGS: dict[str, StopReason] = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "context_exceeded": "length",
    "refusal": "refusal",
    "content_filter": "filter",
    "safety": "filter",
    "recitation": "filter",
    "prohibited_content": "filter",
}


def without_reasoning(text: str) -> str:
    """Strips leading reasoning. A `</think>` after a space or a quote counts as prose."""
    if thought := _THOUGHT.match(text):
        return text[thought.end() :]
    return text if re.search(r"""[ `'"]</think>""", text) else after_reasoning(text)


def after_reasoning(text: str) -> str:
    """Returns the text after a lone `</think>`, whose opening tag the chat template wrote."""
    before, closed, after = text.partition("</think>")
    if not closed or "<think>" in before or _is_quoted(before, after):
        return text
    return after.lstrip()


def _is_quoted(before: str, after: str) -> bool:
    """Checks whether the tag between the two texts is in a code block, an element or JSON."""
    if before.count("```") % 2:
        return True
    closed_after = set(re.findall(r"</([\w-]+)>", after))
    for name in islice(closed_after, 200):  # The limits keep a huge reply from being slow.
        if f"<{name}" in before and f"<{name}" not in after.partition(f"</{name}>")[0]:
            return True
    text = f"{before} {after}"
    for start in islice(re.finditer(r"\{", before), 200):
        with suppress(ValueError, RecursionError):
            if _DECODER.raw_decode(text, start.start())[1] > len(before):
                return True
    return False


def refusal_in(reply: AIMessage) -> str:
    blocks = [block for block in reply.content if isinstance(block, dict)]
    refusals = [part.get("refusal") for part in (reply.additional_kwargs, *blocks)]
    return "".join(filter(None, refusals))


def stop_reason(reply: AIMessage) -> StopReason | None:
    """Returns why a reply ended early, or None if the model finished it."""
    if refusal_in(reply):
        return "refusal"
    for key in ("normalized_finish_reason", "finish_reason", "done_reason"):
        reason = str(reply.response_metadata.get(key)).lower().partition(":")[0]
        if reason in _ENDINGS:
            return _ENDINGS[reason]
    return None


def parse_calls(calls: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Parses raw calls into a message's `tool_calls` and `invalid_tool_calls`.

    Unfinished JSON is invalid. LangChain would complete it, and half a command would be run.
    """
    valid, invalid = [], []
    for call in calls:
        named = {"name": call["name"] or "unnamed", "id": str(call["id"] or "")}
        args = parse_arguments(call["args"])
        if args is not None:
            valid.append(named | {"args": args})
        else:
            invalid.append(named | {"args": str(call["args"])})
    return {"tool_calls": valid, "invalid_tool_calls": invalid}


def parse_arguments(args: object) -> dict[str, Any] | None:
    """Returns the object in `args`, however often it was encoded as JSON. None if there is none."""
    args = args or {}
    try:
        while isinstance(args, str) and args not in ("NaN", "Infinity", "-Infinity"):
            args = json.loads(args.strip() or "{}", strict=False, parse_constant=str)
    except (ValueError, RecursionError):
        return None
    if args is None:
        return {}
    return args if isinstance(args, dict) else None
