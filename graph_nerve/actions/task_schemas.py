"""Checking a run's values against the tasklet's `inputs`, and its result against `output`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from graph_nerve.actions.arguments import (
    Schema,
    check_arguments,
    find_mismatch,
    object_schema,
    parse_json,
)
from graph_nerve.core.changes import Change, Finish
from graph_nerve.core.outcome import Outcome, Refusal
from graph_nerve.core.text import as_text
from graph_nerve.core.values import check_storable
from graph_nerve.spec.action import Argument
from graph_nerve.spec.definition import Definition
from graph_nerve.spec.references import look_up

if TYPE_CHECKING:  # Inputs are checked before LangChain is imported.
    from graph_nerve.actions.action import Action


def require_schema(schema: Schema, task_complete: "Action") -> "Action":
    """Returns `task_complete` with `schema` for its result, so that servers can enforce it."""
    return task_complete.model_copy(update={"args_schema": result_arguments(schema)})


def result_arguments(schema: Schema) -> Schema:
    """Returns the schema of a call whose one argument, `result`, has `schema`."""
    definitions = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    result = {
        key: value for key, value in schema.items() if key not in (*definitions, "$schema", "$id")
    }
    return object_schema(result=result) | definitions


def check_result(outcome: Outcome, schema: Schema) -> Outcome:
    """Fails an outcome that completes the task with a result that doesn't fit `schema`."""
    changes: list[Change] = []
    for change in outcome.changes:
        if isinstance(change, Finish) and change.status == "complete":
            result = _as_data(change.result, schema)
            problem = check_storable(result) or find_mismatch(result, schema, is_result=True)
            if problem:
                cure = f"It must be JSON that fits {as_text(schema)}"
                content = f"The task is not complete: its result is wrong: {problem}. {cure}"
                return Outcome(content=content, error="failed", usage=outcome.usage)
            change = Finish(status="complete", result=result)
        changes.append(change)
    return outcome.with_fields(changes=changes)


def read_answer(text: str, schema: Schema | None) -> str:
    """Reads a text reply as the JSON that was asked for, so that a string loses its quotes."""
    if not schema:
        return text
    try:
        data = parse_json(text)
    except ValueError:
        return text
    return data if isinstance(data, str) else text


def _as_data(result: Any, schema: Schema) -> Any:
    if isinstance(result, str) and find_mismatch(result, schema):
        with suppress(ValueError):
            return parse_json(result)
    return result


def bind_inputs(definition: Definition, values: Mapping[str, str]) -> dict[str, str]:
    """Returns the defaults of the inputs that `values` lacks. Raises `Refusal` for a wrong one."""
    defaults = {}
    for name, declared in definition.inputs.items():
        text = look_up(name, values)
        if text is None:
            if declared.default is not None:
                defaults[name] = as_text(declared.default)
            continue
        try:
            check_arguments({name: text}, object_schema(**{name: declared.json_schema}), None)
        except Refusal as refusal:
            cause = f"'{name}' is secret" if definition.is_secret(name) else refusal
            raise Refusal(f"wrong input {cause}: it must be {_describe_type(declared)}") from None
    return defaults


def _describe_type(declared: Argument) -> str:
    if declared.format:
        return f"a valid {declared.format}"
    if declared.enum:
        return f"one of {as_text(declared.enum)}"
    if declared.type == "number":
        return "number, with a decimal point and no other separator, as in 1200.5"
    return declared.type
