"""A tasklet's inputs as a form, and what a browser sends back."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from graph_nerve.core.errors import UsageError
from graph_nerve.core.text import as_text
from graph_nerve.server.messages import Start
from graph_nerve.server.served import PROMPT, ServedTasklet

Form = Mapping[str, str]


class Field(NamedTuple):
    """One input, or the task."""

    name: str
    type: str
    description: str
    choices: list[str]
    default: str | None
    """None if it is required."""

    @property
    def id(self) -> str:
        """Its name in the form, which can't clash with the form's own fields."""
        return f"input-{self.name}"


def list_fields(served: ServedTasklet) -> list[Field]:
    return [
        Field(
            name,
            schema["type"],
            schema.get("description", ""),
            _list_choices(schema),
            as_text(schema["default"]) if "default" in schema else None,
        )
        for name, schema in served.input_schema["properties"].items()
    ]


def _list_choices(schema: Mapping[str, Any]) -> list[str]:
    usual = [True, False] if schema["type"] == "boolean" else []
    return [as_text(choice) for choice in schema.get("enum", usual)]


def read_form(body: bytes) -> Form:
    """A browser sends each line end as CRLF, which is not what was typed."""
    try:
        pairs = parse_qsl(body.decode(), keep_blank_values=True, errors="strict")
    except ValueError:
        raise UsageError("the form is not UTF-8: send it from the page") from None
    return {name: value.replace("\r\n", "\n") for name, value in pairs}


def read_start(served: ServedTasklet, form: Form) -> Start:
    """A field that is left empty takes its default."""
    filled = [field for field in list_fields(served) if form.get(field.id)]
    inputs = {field.name: _read_value(field, form[field.id]) for field in filled}
    prompt = inputs.pop(PROMPT, None) if served.takes_prompt else None
    return Start(tasklet=served.name, prompt=prompt, inputs=inputs)


def _read_value(field: Field, text: str) -> Any:
    with suppress(ValueError, RecursionError):  # The check of inputs says what is wrong.
        return text if field.type == "string" else json.loads(text)
    return text
