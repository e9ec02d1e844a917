"""An action's arguments: their schema, and checking what a model sent against it."""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

from graph_nerve.core.outcome import Refusal
from graph_nerve.core.schemas import Schema as Schema
from graph_nerve.core.schemas import inline_refs, make_portable
from graph_nerve.core.text import as_text, shorten

_UNREADABLE = object()


def text(description: str = "") -> Schema:
    return {"type": "string", "description": description} if description else {"type": "string"}


def object_schema(**properties: Schema) -> Schema:
    required = [name for name, schema in properties.items() if "default" not in schema]
    return {"type": "object", "properties": properties, "required": required}


def check_arguments(
    args: dict[str, Any], schema: Schema, main: str | None, *, is_open: bool = False
) -> dict[str, Any]:
    """Validates `args`, converting them to the schema's types if needed. Raises `Refusal`.

    The model may send the `main` argument under the name `payload`.
    """
    properties = schema.get("properties", {})
    if is_open:
        properties = make_portable(schema)["properties"]
    if "payload" not in properties:
        args = _rename_payload(args, main, is_open=is_open)
    if schema.get("additionalProperties", is_open) is False and not schema.get("patternProperties"):
        args = _refuse_unknown(args, properties)
    if not any(_errors(args, schema, is_result=False)):
        return dict(args)
    converted = _convert_arguments(args, schema)
    if problem := find_mismatch(converted, schema):
        raise Refusal(problem)
    return converted


def _rename_payload(args: dict[str, Any], main: str | None, *, is_open: bool) -> dict[str, Any]:
    """Moves the value of `payload` to the `main` argument, unless that has a value already."""
    if is_open and (not main or main in args):
        return args  # The action takes any argument, so `payload` is just one more.
    renamed = dict(args)
    payload = renamed.pop("payload", None)
    if main and payload is not None and renamed.get(main) is None:
        renamed[main] = payload
    return renamed


def _refuse_unknown(args: dict[str, Any], properties: Schema) -> dict[str, Any]:
    """Returns the known arguments. An unknown one is refused, unless its value is null."""
    for name, value in args.items():
        if name not in properties and value is not None:
            takes = ", ".join(properties) or "no arguments"
            problem = f"there is no argument '{shorten(name, 40)}' (it takes {takes})"
            for outer, schema in properties.items():
                if isinstance(schema, dict) and name in schema.get("properties", {}):
                    raise Refusal(f"{problem}: put it inside the object '{outer}'")
            raise Refusal(problem)
    return {name: value for name, value in args.items() if name in properties}


def _convert_arguments(args: dict[str, Any], schema: Schema) -> dict[str, Any]:
    """Converts each argument to its type. A null that its schema forbids counts as not sent."""
    properties = make_portable(inline_refs(schema))["properties"]
    converted = {}
    for name, value in args.items():
        wanted = properties.get(name, {})
        if value is not None or not find_mismatch(None, wanted):
            converted[name] = _coerce(value, wanted)
    return converted


def find_mismatch(value: Any, schema: Schema, *, is_result: bool = False) -> str | None:
    """Returns why `value` doesn't fit `schema`, or None if it fits or the schema is unreadable."""
    from jsonschema.exceptions import best_match

    from graph_nerve.actions.string_formats import EXAMPLES

    errors = _errors(value, schema, is_result=is_result)
    error = best_match(error for error in errors if error is not _UNREADABLE)
    if error is None:
        return None
    where = f"'{'.'.join(map(str, error.path))}': " if error.path else ""
    problem = where + shorten(error.message, 300)
    if error.validator == "format" and error.validator_value in EXAMPLES:
        problem += f" (write it like {EXAMPLES[error.validator_value]})"
    return problem


def _errors(value: Any, schema: Schema, *, is_result: bool) -> Iterator[Any]:
    from jsonschema import Draft202012Validator  # Slow, and not needed for the first request.
    from jsonschema.validators import validator_for
    from referencing import Registry

    from graph_nerve.actions.string_formats import format_checker

    try:
        # Without an empty registry, a `$ref` in a server's schema would be fetched remotely.
        dialect = _make_lenient(validator_for(schema, Draft202012Validator))
        formats = format_checker(for_arguments=not is_result)
        validator = dialect(schema, registry=Registry(), format_checker=formats)
        yield from validator.iter_errors(value)
    except Exception:  # Such as a JavaScript pattern, or another dialect than the declared one.
        yield _UNREADABLE


@cache
def _make_lenient(dialect: Any) -> Any:
    """Returns a validator that tolerates OpenAPI and draft 4 usage, and a float `multipleOf`."""
    from jsonschema.validators import extend

    is_skipped: dict[str, Callable[[Any, Any, Schema], object]] = {
        "type": lambda rule, value, schema: value is None and schema.get("nullable"),
        "multipleOf": lambda rule, value, schema: isinstance(rule, float),
        "exclusiveMinimum": lambda rule, value, schema: isinstance(rule, bool),
        "exclusiveMaximum": lambda rule, value, schema: isinstance(rule, bool),
    }

    def check(keyword: str, validator: Any, rule: Any, value: Any, schema: Schema) -> Any:
        if is_skipped[keyword](rule, value, schema):
            return ()
        return dialect.VALIDATORS[keyword](validator, rule, value, schema)

    keywords = is_skipped.keys() & dialect.VALIDATORS.keys()
    return extend(dialect, {keyword: partial(check, keyword) for keyword in keywords})  # type: ignore[no-untyped-call]


def only_argument(schema: Schema) -> str | None:
    """Returns the only required argument, or else the only one, to serve as the payload."""
    schema = make_portable(schema)
    names = schema.get("required") or list(schema.get("properties", {}))
    return str(names[0]) if len(names) == 1 else None


def _coerce(value: Any, schema: Schema) -> Any:
    """Converts `value` to the schema's type: XML has only text, and models send JSON for text."""
    if not find_mismatch(value, schema):
        return value
    if not isinstance(value, str):
        return value if find_mismatch(as_text(value), schema) else as_text(value)
    is_boolean = value.strip().lower() in ("true", "false")
    try:
        parsed = parse_json(value.lower() if is_boolean else value)
    except ValueError:
        return value
    # If neither fits, the one of the right type gives the better error message.
    return value if schema.get("type") == "string" else parsed


def parse_json(text: str) -> Any:
    """Parses JSON that a model wrote, perhaps in one code fence amid prose. Raises `ValueError`."""
    try:
        try:
            return json.loads(re.sub(r"\A```\w*|```\Z", "", text.strip()), parse_constant=str)
        except ValueError:
            # From the first mark to the last, so that neither of two fences is chosen.
            fenced = text.partition("```")[2].rpartition("```")[0]
            return json.loads(re.sub(r"\A[A-Za-z]\w*", "", fenced), parse_constant=str)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
