"""Reading the decision that a `before_call` hook prints as JSON, as other agents' hooks do."""

import json
import re
from dataclasses import dataclass
from typing import Any, Literal

from graph_nerve.core.text import as_text

_OBJECT_START = re.compile(r"^[ \t\ufeff]*(?=\{\s*[\"'])", re.MULTILINE)
_DECISIONS = ("permissionDecision", "decision", "permission", "behavior")
_REASONS = ("permissionDecisionReason", "reason", "stopReason", "agent_message", "message")
_NO_OBJECTION = ("allow", "approve", "defer", "")
_MENTIONS_DECISION = re.compile(rf"[\"']({'|'.join(_DECISIONS)}|continue)[\"']\s*:")


@dataclass(frozen=True)
class Objection:
    """A guard's refusal of a call, or its wish that a person be asked."""

    kind: Literal["deny", "ask"]
    reason: str


def find_objection(stdout: str) -> Objection | None:
    """Returns the strictest decision in the output, which may have other lines around it."""
    objections: list[Objection] = []
    position = 0
    while start := _OBJECT_START.search(stdout, position):
        try:
            printed, position = json.JSONDecoder().raw_decode(stdout, start.end())
            objections += _read_object(printed, "")
        except (ValueError, RecursionError):
            if _MENTIONS_DECISION.search(stdout, start.end()):
                objections.append(Objection("deny", "Its decision is not valid JSON."))
            break
    denials = [objection for objection in objections if objection.kind == "deny"]
    return next(iter(denials or objections), None)


def _read_object(printed: dict[str, Any], outer_reason: str) -> list[Objection]:
    reason = next((as_text(printed[key]) for key in _REASONS if printed.get(key)), outer_reason)
    objections = []
    for key in ("hookSpecificOutput", "decision"):
        if isinstance(printed.get(key), dict):
            objections += _read_object(printed[key], reason)
    for key in _DECISIONS:
        if printed.get(key) is None or isinstance(printed[key], dict):
            continue
        decision = str(printed[key]).strip().lower()
        if decision == "ask":
            objections.append(Objection("ask", reason))
        elif decision not in _NO_OBJECTION:  # A word that we don't know lets nothing through.
            objections.append(Objection("deny", reason))
    if str(printed.get("continue")).lower() == "false":
        objections.append(Objection("deny", reason))
    if printed.get("updatedInput"):
        wanted = as_text(printed["updatedInput"])
        objections.append(Objection("deny", f"It wants these arguments instead: {wanted}"))
    return objections
