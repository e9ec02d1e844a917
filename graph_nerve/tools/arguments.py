"""An action's arguments: their schema, and checking what a model sent against it."""

import json
import re
from typing import Any

from graph_nerve.core.outcome import Refusal
from graph_nerve.core.text import as_text, shorten

Schema = dict[str, Any]


def text(description: str = "") -> Schema:
    return {"type": "string", "description": description} if description else {"type": "string"}


def object_of(**properties: Schema) -> Schema:
    required = [name for name, schema in properties.items() if "default" not in schema]
    return {"type": "object", "properties": properties, "required": required}


def checked(args: dict[str, Any], schema: Schema, main: str | None) -> dict[str, Any]:
    """`args` with the schema's types, or a `Refusal`. A main argument may be sent as `payload`."""
    properties = schema.get("properties", {})
    given = {name: value for name, value in args.items() if value is not None}
    if "payload" in given and "payload" not in properties:
        payload = given.pop("payload")
        if main:
            given.setdefault(main, payload)
    unknown = [name for name in given if name not in properties]
    if unknown and not schema.get("additionalProperties"):
        takes = ", ".join(properties) or "no arguments"
        raise Refusal(f"there is no argument '{shorten(unknown[0], 40)}' (it takes {takes})")
    typed = {name: _typed(value, properties.get(name, {})) for name, value in given.items()}
    if problem := mismatch(typed, schema):
        raise Refusal(problem)
    return typed


def mismatch(value: Any, schema: Schema) -> str | None:
    from jsonschema import Draft202012Validator  # Slow, and not needed for the first request.
    from jsonschema.exceptions import best_match
    from referencing import Registry

    # An empty registry, or a `$ref` in a server's schema would be fetched from the network.
    error = best_match(Draft202012Validator(schema, registry=Registry()).iter_errors(value))
    if error is None:
        return None
    where = f"'{'.'.join(map(str, error.path))}': " if error.path else ""
    return where + shorten(error.message, 300)


def only_argument(schema: Schema) -> str | None:
    """The argument that can be an XML call's body, in a schema that names no main one."""
    names = schema.get("required") or list(schema.get("properties", {}))
    return str(names[0]) if len(names) == 1 else None


def _typed(value: Any, schema: Schema) -> Any:
    """XML has only text, and models send JSON where text was asked for."""
    kinds = [
        option.get("type", "$ref" in option or None) for option in schema.get("anyOf", [schema])
    ]
    if kinds == ["string"]:
        return as_text(value)
    if not isinstance(value, str) or "string" in kinds or kinds == [None]:
        return value
    try:
        return json_in(value.lower() if "boolean" in kinds else value)
    except ValueError:
        return value


def json_in(text: str) -> Any:
    """JSON that a model wrote, perhaps in a code fence. Raises `ValueError`."""
    try:
        return json.loads(re.sub(r"\A```\w*|```\Z", "", text.strip()), parse_constant=str)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
