"""The gate, `fail_if`: an expression over a complete run's `result`."""

from collections.abc import Iterator
from typing import Any

from graph_nerve.core.errors import UsageError
from graph_nerve.core.events import Gate
from graph_nerve.core.text import did_you_mean
from graph_nerve.spec.expressions import ExpressionError, evaluate, is_true, keys_in, names_in
from graph_nerve.spec.section import Problem
from graph_nerve.spec.tasklet import Tasklet
from graph_nerve.spec.workflow import Runnable


def apply_gate(source: str, result: Any) -> Gate:
    """An expression that can't be evaluated fails the gate, since nothing has been checked."""
    try:
        holds = is_true(evaluate(source, {"result": result}))
    except ExpressionError as error:
        return Gate(fail_if=source, passed=False, error=str(error))
    return Gate(fail_if=source, passed=not holds)


def explain_bad_gate(source: object) -> str | None:
    """Says why `source` can't be evaluated, whatever the result."""
    if not isinstance(source, str):
        return 'it must be the text of an expression, such as "result.count > 0"'
    try:
        unknown = names_in(source) - {"result"}
    except ExpressionError as error:
        return str(error)
    if unknown:
        name = min(unknown)
        return (
            f"it can read only 'result', not '{name}': write result.{name}, or '{name}' in quotes"
        )
    return None


def find_gate_problems(definition: Runnable) -> Iterator[Problem]:
    source = definition.fail_if or ""
    if problem := explain_bad_gate(source):
        yield Problem(("fail_if",), f"'fail_if': {problem}")
    else:
        for text in explain_unknown_keys(source, definition):
            yield Problem(("fail_if",), f"'fail_if' {text}")


def refuse_unknown_keys(flag: str, definition: Runnable) -> None:
    """Checks `--fail-if`. With a misspelt key, a test such as `is true` would pass every result."""
    for problem in explain_unknown_keys(flag, definition):
        raise UsageError(f"--fail-if {problem}")


def explain_unknown_keys(source: str, definition: Runnable) -> Iterator[str]:
    """Names each `result.KEY` of a well-formed expression that the tasklet's `output` lacks."""
    if not isinstance(definition, Tasklet):
        return
    known = (definition.output or {}).get("properties")
    for key in sorted(keys_in(source, "result")):
        if not definition.output:
            cure = "the result is text: give the tasklet an 'output'"
        elif isinstance(known, dict) and key not in known:
            cure = f"'output' has no such key: {did_you_mean(key, known)}"
        else:
            continue
        yield f"reads result.{key}, but {cure}"
