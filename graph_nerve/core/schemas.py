"""Rewriting a JSON Schema into a portable form, which every model server accepts.

That form only describes arguments to a model. It allows at least all that the original allows.
"""

import re
from contextlib import suppress
from typing import Any

Schema = dict[str, Any]

_CHOICES = ("anyOf", "oneOf", "allOf")
_NAMED = ("properties", "patternProperties", "$defs", "definitions")
_SHAPES = dict.fromkeys((*_CHOICES, "required", "prefixItems"), list) | dict.fromkeys(_NAMED, dict)


def make_portable(schema: Schema) -> Schema:
    """Returns the portable form of `schema`. Its root is one plain object, as providers require."""
    if "$ref" in schema or any(key in schema for key in _CHOICES):
        schema = _merge_branches(inline_refs(schema))
    refused = ("$schema", "not", "enum", "const")
    root = {key: value for key, value in _drop_malformed(schema).items() if key not in refused}
    return _simplify(root | {"type": "object", "properties": root.get("properties", {})})


def inline_refs(schema: Schema) -> Schema:
    """Replaces each `$ref` with its target. A circular or remote one then allows any value."""

    def expand(value: Any, path: tuple[str, ...]) -> Any:
        if isinstance(value, list):
            return [expand(item, path) for item in value]
        if not isinstance(value, dict):
            return value
        reference = value.get("$ref")
        if not isinstance(reference, str):
            return {key: expand(item, path) for key, item in value.items()}
        rest = expand({key: item for key, item in value.items() if key != "$ref"}, path)
        if reference in path or len(path) > 5:  # The size can double with each level.
            return rest
        return expand(_target(schema, reference), (*path, reference)) | rest

    body = {key: value for key, value in schema.items() if key not in ("$defs", "definitions")}
    whole: Schema = expand(body, ("#",))
    return whole


def needs_unnamed_keys(schema: Any) -> bool:
    """Checks whether an object, at any depth, is meant to have keys that `properties` lacks."""
    if not isinstance(schema, dict):
        return False
    plain = _drop_malformed(schema)
    kinds, named = plain.get("type"), plain.get("properties", {})
    if "object" in (kinds if isinstance(kinds, list) else [kinds]):
        is_open = plain.get("additionalProperties", not named) is not False
        if is_open or "patternProperties" in plain or {*plain.get("required", ())} - {*named}:
            return True
    inner = [child for key in _NAMED for child in plain.get(key, {}).values()]
    inner += [child for key in _CHOICES for child in plain.get(key, ())]
    return any(map(needs_unnamed_keys, [*inner, plain.get("items")]))


def _target(schema: Schema, reference: str) -> Schema:
    found: Any = schema if reference.startswith("#/") else {}
    try:
        for part in reference.split("/")[1:]:
            key = part.replace("~1", "/").replace("~0", "~")
            found = found[int(key) if isinstance(found, list) else key]
    except (LookupError, TypeError, ValueError):
        return {}
    return found if isinstance(found, dict) else {}


def _merge_branches(schema: Schema) -> Schema:
    """Merges `anyOf`, `oneOf` and `allOf` branches into one object with all their properties."""
    schema = _drop_malformed(schema)
    properties, required = dict(schema.get("properties", {})), list(schema.get("required", []))
    for key in _CHOICES:
        branches = [branch for branch in schema.get(key, ()) if isinstance(branch, dict)]
        for branch in map(_merge_branches, branches):
            if key == "allOf":
                required += branch["required"]
            for name, shape in branch["properties"].items():
                if properties.setdefault(name, shape) != shape:
                    properties[name] = {"anyOf": [properties[name], shape]}
    rest = {key: value for key, value in schema.items() if key not in _CHOICES}
    return rest | {"properties": properties, "required": list(dict.fromkeys(required))}


def _drop_malformed(schema: Schema) -> Schema:
    """Drops keywords of the wrong type, such as the nulls that some schema generators write."""
    return {
        key: child for key, child in schema.items() if isinstance(child, _SHAPES.get(key, object))
    }


def _simplify(schema: Any) -> Schema:
    if not isinstance(schema, dict):
        return {}
    plain = _drop_malformed(schema)
    for key in plain.keys() & _NAMED:
        plain[key] = {name: _simplify(child) for name, child in plain[key].items()}
    if "properties" in plain:
        plain["properties"] = _required_first(plain["properties"], plain.get("required", []))
    for key in plain.keys() & _CHOICES:
        plain[key] = [_simplify(child) for child in plain[key]]
    if isinstance(plain.get("additionalProperties"), dict):
        plain["additionalProperties"] = _simplify(plain["additionalProperties"])
    if "pattern" in plain and not _is_common_pattern(plain["pattern"]):
        del plain["pattern"]
    kinds = plain.get("type")
    kinds = kinds if isinstance(kinds, list) else [kinds]
    if "object" in kinds and "properties" not in plain:
        plain = plain | {"properties": {}}
        plain.setdefault("additionalProperties", True)  # Else a grammar allows only {}.
    if "array" in kinds or "items" in plain:
        if isinstance(plain.get("items"), list):  # A tuple, as draft 7 writes it.
            plain["prefixItems"] = plain.pop("items")
            plain.pop("additionalItems", None)
        if "prefixItems" in plain:
            plain["prefixItems"] = [_simplify(child) for child in plain["prefixItems"]]
        plain["items"] = _simplify(plain.get("items"))
    return plain


def _required_first(properties: Schema, required: list[Any]) -> Schema:
    """A model writes them in the order shown, and llama.cpp's grammar takes them only in this."""
    return dict(sorted(properties.items(), key=lambda item: item[0] not in required))


def _is_common_pattern(pattern: str) -> bool:
    """Checks that Python can compile the regex. Providers may refuse JavaScript-only syntax."""
    with suppress(re.error, TypeError):
        return bool(re.compile(pattern))
    return False
