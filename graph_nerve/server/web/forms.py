"""A tasklet's inputs as a form, and what a browser sends back."""

import asyncio
import json
import math
from collections.abc import AsyncGenerator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from starlette.datastructures import Headers
from starlette.formparsers import MultiPartException, MultiPartParser

from graph_nerve.core.errors import UsageError
from graph_nerve.core.text import as_text
from graph_nerve.core.values import MAX_INPUT_BYTES, check_storable
from graph_nerve.server.callers import Caller
from graph_nerve.server.messages import Start
from graph_nerve.server.served import PROMPT, ServedTasklet, TaskRequest
from graph_nerve.server.submissions import Uploaded
from graph_nerve.server.uploads import MAX_FILES, check_files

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


def read_form_and_files(headers: Headers, body: bytes) -> tuple[Form, Uploaded]:
    if not headers.get("content-type", "").startswith("multipart/form-data"):
        return read_form(body), []
    try:
        return asyncio.run(_read_parts(headers, body))
    except (MultiPartException, ValueError):
        raise UsageError(
            f"the form can't be read: send it from the page, with {MAX_FILES} files at most"
        ) from None


async def _read_parts(headers: Headers, body: bytes) -> tuple[Form, Uploaded]:
    async def stream() -> AsyncGenerator[bytes]:
        yield body

    parser = MultiPartParser(headers, stream(), max_files=MAX_FILES, max_part_size=MAX_INPUT_BYTES)
    parts = await parser.parse()
    form, files = {}, []
    for name, part in parts.multi_items():
        if isinstance(part, str):
            form[name] = part.replace("\r\n", "\n")
        elif part.filename:  # With no file chosen, a browser sends an empty one with no name.
            files.append((part.filename, await part.read()))
    await parts.close()
    return form, check_files(files)


def read_start(served: ServedTasklet, form: Form) -> Start:
    """A field that is left empty, or has only spaces, takes its default."""
    filled = [field for field in list_fields(served) if form.get(field.id, "").strip()]
    inputs = {field.name: _read_value(field, form[field.id]) for field in filled}
    prompt = inputs.pop(PROMPT, None) if served.takes_prompt else None
    return Start(tasklet=served.name, prompt=prompt, inputs=inputs)


def read_for_rows(served: ServedTasklet, form: Form, caller: Caller) -> TaskRequest:
    """Returns what the form gives to every row. The rows are checked with it."""
    start = read_start(served, form)
    if problem := check_storable([start.prompt, start.inputs], most=MAX_INPUT_BYTES):
        raise UsageError(f"the form can't be stored, as {problem}")
    inputs = {name: as_text(value) for name, value in start.inputs.items()}
    return TaskRequest(start.prompt, inputs, caller)


def _read_value(field: Field, text: str) -> Any:
    """Text that is not of the field's type stays, and the check of inputs says what is wrong."""
    if field.type == "string":
        return text if text in field.choices or "\n" in text.strip() else text.strip()
    if field.type in ("integer", "number"):
        return _read_number(text)
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def _read_number(text: str) -> object:
    """Unlike JSON, a person may write `.5` and `007`."""
    with suppress(ValueError):
        return int(text)
    with suppress(ValueError):
        if math.isfinite(float(text)):
            return float(text)
    return text
