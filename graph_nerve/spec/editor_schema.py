"""The JSON Schema of tasklet and workflow files, for editors and for the reference."""

from typing import Any

from pydantic import TypeAdapter

from graph_nerve.spec.section import SPELLINGS
from graph_nerve.spec.tasklet import Package
from graph_nerve.spec.workflow import Runnable

_INCLUDE = {"type": "string", "pattern": r"^\$(file|https?)://"}


def editor_schema() -> dict[str, Any]:
    schema = TypeAdapter(Runnable | Package).json_schema()
    for section in schema["$defs"].values():
        keys = section["properties"]
        for name, key in keys.items():
            if key.get("type") in ("array", "object"):
                notes = {fact: key.pop(fact) for fact in ("description", "default") if fact in key}
                keys[name] = {"anyOf": [key, _INCLUDE], **notes}
        keys |= {spelling: keys[name] for spelling, name in SPELLINGS.items() if name in keys}
        section["additionalProperties"] = False
    schema["$defs"]["Workflow"]["required"] = ["tasks"]
    schema["$defs"]["Package"]["required"] = ["name"]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
