"""Choosing a call format by what the model can do."""

from typing import Any

from graph_nerve.models.faults import FaultKind
from graph_nerve.models.model import Model
from graph_nerve.prompt.formats import constrained, native, typed, xml
from graph_nerve.prompt.formats.base import CallFormat

FORMATS: dict[str, CallFormat] = {"native": native, "json": constrained, "xml": xml, "typed": typed}


def first_format(model: Model) -> str:
    return "native" if model.has_tools else _choose_text_format(model)


def format_without_actions(model: Model, output: dict[str, Any] | None) -> str:
    """Providers' structured output takes only an object."""
    if not output or output.get("type") != "object":
        return "native"
    is_taken = model.takes_output(output) if model.takes_output else model.dialect
    return "typed" if is_taken else "native"


def next_format(current: str, fault: FaultKind, model: Model) -> str | None:
    """Returns the format to fall back on when the server refuses the current one, if any."""
    if (current, fault) == ("native", "no_tools"):
        return _choose_text_format(model)
    if (current, fault) == ("typed", "no_schema"):
        return "native"
    return "xml" if (current, fault) == ("json", "no_schema") else None


def _choose_text_format(model: Model) -> str:
    return "json" if model.dialect else "xml"
