"""Merging what the parts of a long input gave. Code joins the lists, so none loses an entry."""

from typing import Any

from typing_extensions import TypedDict

from graph_nerve.core.schemas import Schema, inline_refs

_FOR_THE_WHOLE = ("minItems", "contains", "minContains", "minProperties")


class Found(TypedDict, total=False):
    """What was found in the parts, and is added to the turn's result."""

    lines: list[str]
    """For a plain answer: a list that is too long for the model to write again."""
    data: Any
    """For a typed result: the answers to the parts, merged."""
    can_act: bool
    """Whether the model has actions, with which it may find more entries."""
    is_shown: bool
    """Whether the model has been shown every entry, to check them with those actions."""


def schema_for_part(output: Schema) -> Schema:
    """Returns the schema of one part's answer: any field may be null, and any list empty."""
    return _loosen(inline_refs(output))


def _loosen(schema: Schema) -> Schema:
    loose = {key: rule for key, rule in schema.items() if key not in _FOR_THE_WHOLE}
    if "properties" in schema:
        fields = schema["properties"].items()
        loose["properties"] = {name: _or_null(field) for name, field in fields}
    return loose


def _or_null(schema: Schema | bool) -> Schema | bool:
    if isinstance(schema, bool):
        return schema
    kinds = schema.get("type")
    if kinds == "array" or (isinstance(kinds, list) and "null" in kinds):
        return _loosen(schema)
    return {"anyOf": [_loosen(schema), {"type": "null"}]}


def merge(earlier: Any, later: Any, schema: Schema) -> Any:
    """Adds a part's answer. A null or an empty text erases nothing."""
    if later is None or (later in ("", []) and earlier is not None):
        return earlier
    if isinstance(earlier, dict) and isinstance(later, dict):
        return {
            name: merge(earlier.get(name), later.get(name), _field(schema, name))
            for name in earlier | later
        }
    if _grows(earlier, schema) and isinstance(later, list):
        if _rule(schema, "uniqueItems"):
            later = [entry for entry in later if entry not in earlier]
        return earlier + later
    return later


def without_entries(data: Any, schema: Schema) -> Any:
    """Returns the data with the lists that code keeps left empty."""
    if isinstance(data, dict):
        return {name: without_entries(value, _field(schema, name)) for name, value in data.items()}
    return [] if _grows(data, schema) else data


def count_entries(data: Any, schema: Schema) -> int:
    if isinstance(data, dict):
        return sum(count_entries(value, _field(schema, name)) for name, value in data.items())
    return len(data) if _grows(data, schema) else 0


def complete_data(kept: Any, answer: Any, schema: Schema, found: Found) -> Any:
    """Returns the model's last answer, with the entries and values that it has left out."""
    if answer is None:
        return kept
    if isinstance(kept, dict) and isinstance(answer, dict):
        known = {name: value for name, value in kept.items() if value is not None}
        return {
            name: complete_data(known.get(name), answer.get(name), _field(schema, name), found)
            for name in answer | known
        }
    if not (_grows(kept, schema) and isinstance(answer, list)):
        return answer
    if not found.get("can_act"):
        return kept
    if found.get("is_shown") and len(answer) >= len(kept):  # It may have reworded them.
        return answer
    return kept + [entry for entry in answer if entry not in kept]


def _grows(value: Any, schema: Schema) -> bool:
    """A list with `maxItems`, such as a top three, is the model's to rewrite with each part."""
    return isinstance(value, list) and _rule(schema, "maxItems") is None


def _field(schema: Schema, name: str) -> Schema:
    field = (_rule(schema, "properties") or {}).get(name)
    return field if isinstance(field, dict) else {}


def _rule(schema: Schema, keyword: str) -> Any:
    """Looks in the branches too, since an optional field is often written with `anyOf`."""
    for branch in (schema, *schema.get("anyOf", ()), *schema.get("oneOf", ())):
        if isinstance(branch, dict) and keyword in branch:
            return branch[keyword]
    return None
