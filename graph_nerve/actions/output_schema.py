"""Checking a run's result against the tasklet's `output` schema, whichever action ends the run."""

from contextlib import suppress
from typing import Any

from graph_nerve.actions.action import Action
from graph_nerve.actions.arguments import Schema, find_mismatch, object_schema, parse_json
from graph_nerve.core.changes import Change, Finish
from graph_nerve.core.outcome import Outcome
from graph_nerve.core.text import as_text
from graph_nerve.core.values import check_storable


def require_schema(schema: Schema, task_complete: Action) -> Action:
    """Returns `task_complete` with `schema` for its result, so that servers can enforce it."""
    return task_complete.model_copy(update={"args_schema": result_arguments(schema)})


def result_arguments(schema: Schema) -> Schema:
    shared = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    result = {key: value for key, value in schema.items() if key not in (*shared, "$schema", "$id")}
    return object_schema(result=result) | shared


def check_result(outcome: Outcome, schema: Schema) -> Outcome:
    changes: list[Change] = []
    for change in outcome.changes:
        if isinstance(change, Finish) and change.status == "complete":
            result = _as_data(change.result, schema)
            if problem := check_storable(result) or find_mismatch(result, schema, is_result=True):
                cure = f"It must be JSON that fits {as_text(schema)}"
                content = f"The task is not complete: its result is wrong: {problem}. {cure}"
                return Outcome(content=content, error="failed", usage=outcome.usage)
            change = Finish(status="complete", result=result)
        changes.append(change)
    return outcome.with_fields(changes=changes)


def read_answer(text: str, schema: Schema | None) -> str:
    """Reads a text reply as the JSON that was asked for, so that a string loses its quotes."""
    with suppress(ValueError):
        if schema and isinstance(data := parse_json(text), str):
            return data
    return text


def _as_data(result: Any, schema: Schema) -> Any:
    if isinstance(result, str) and find_mismatch(result, schema):
        with suppress(ValueError):
            return parse_json(result)
    return result
