"""Filling values into a request, so that each stays a value in the part where it stands."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote, urlencode

from graph_nerve.actions.action import Args, CallContext
from graph_nerve.actions.command import fill_template
from graph_nerve.core.outcome import Refusal
from graph_nerve.core.text import as_text, make_encodable
from graph_nerve.core.variables import Variables
from graph_nerve.spec.references import Reference, fill, find_references, look_up, whole_reference

ABSENT: Any = object()
"""The value of a template that is only an optional argument or variable, which was not given."""


@dataclass(frozen=True)
class Values:
    """The arguments and variables of one call."""

    args: Args
    context: CallContext

    def text(self, template: str) -> str:
        return make_encodable(fill_template(template, self.args, self.context))

    def data(self, template: Any) -> Any:
        """Fills in JSON data. An argument that stands alone keeps its type."""
        if isinstance(template, dict):
            filled = {key: self.data(item) for key, item in template.items()}
            return {key: item for key, item in filled.items() if item is not ABSENT}
        if isinstance(template, list):
            return [item for item in map(self.data, template) if item is not ABSENT]
        if not isinstance(template, str):
            return template
        reference = whole_reference(template)
        if reference is None:
            return self.text(template)
        value = self._look_up(reference)
        if value is not None:
            return value
        return self.text(template) or ABSENT

    def headers(self, templates: Mapping[str, str]) -> dict[str, str]:
        filled = self.data(dict(templates))
        return {name.lower(): header_value(name, as_text(value)) for name, value in filled.items()}

    def path(self, template: str) -> str:
        path = self._encode(template, _refuse_other_path)
        if {".", ".."} & set(path.split("/")):  # Two values may stand side by side.
            raise Refusal("A part of the path can't be '.' or '..'.")
        return path

    def query(self, template: str) -> str:
        return self._encode(template, lambda reference, value: None)

    def _encode(self, template: str, check: Callable[[Reference, str], None]) -> str:
        """Fills in percent-encoded values."""
        variables: dict[str, str] = {}
        arguments: dict[str, str] = {}
        for reference in find_references(template):
            written = f"${reference.name}"
            if reference.default is not None:
                written += f"||{reference.default}"
            value = self.text(written)
            check(reference, value)
            if reference.argument:
                arguments[reference.argument] = quote(value, safe="")
            else:
                variables[reference.name] = quote(value, safe="")
        return fill(template, variables, arguments)

    def _look_up(self, reference: Reference) -> Any:
        if reference.argument:
            return look_up(reference.argument, self.args)
        return look_up(reference.name, self.context.variables)


def _refuse_other_path(reference: Reference, value: str) -> None:
    """Some servers decode a slash before they resolve `..`, so encoding it is not enough."""
    name = reference.argument or f"${reference.name}"
    if not value:
        raise Refusal(f"'{name}' is a part of the path, so it can't be empty.")
    if ".." in re.split(r"[/\\;]", value):
        raise Refusal(f"'{name}' is a part of the path, so it can't hold '..'.")


def header_value(name: str, value: str) -> str:
    value = value.strip()
    if not (value.isascii() and value.isprintable()):
        raise Refusal(f"The value of the header {name} must be one line of ASCII.")
    return value


def encode_fields(fields: Mapping[str, Any]) -> str:
    """Encodes a query or a form. A list repeats its name."""
    pairs = []
    for name, value in fields.items():
        items = value if isinstance(value, list) else [value]
        pairs += [(name, make_encodable(as_text(item))) for item in items]
    return urlencode(pairs, quote_via=quote)


def require_operators_host(template: str, variables: Variables) -> None:
    """Refuses a host that a model, a stage, a row or a caller has set."""
    foreign = {name.lower() for name in variables.foreign}
    for name, _ in find_references(template):
        is_changed = look_up(name, variables) != look_up(name, variables.as_given())
        if is_changed or name.lower() in foreign:
            raise Refusal(f"Not sent: ${name} chooses the host, so only the user may set it.")
