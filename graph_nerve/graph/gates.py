"""Applying `fail_if` wherever a task ends: in a run, a stage, a sub-agent or a compiled graph."""

from typing import Any

from graph_nerve.core.events import Gate
from graph_nerve.core.text import as_text


def check_gate(fail_if: str | None, status: str, result: Any) -> Gate | None:
    """Returns what the gate makes of a task's result. Only a complete task has one to judge."""
    if not fail_if or status != "complete":
        return None
    from graph_nerve.spec.gate import apply_gate  # Most runs have no need to import expressions.

    return apply_gate(fail_if, result)


def explain_failed_gate(gate: Gate, result: Any) -> str:
    return f"{gate}\nIts result was: {as_text(result)}"
