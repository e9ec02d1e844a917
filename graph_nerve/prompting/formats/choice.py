"""Choosing a call format by what the model can do."""

from graph_nerve.models.faults import FaultKind
from graph_nerve.models.model import Model
from graph_nerve.prompting.formats import constrained, native, xml
from graph_nerve.prompting.formats.base import CallFormat

FORMATS: dict[str, CallFormat] = {"native": native, "json": constrained, "xml": xml}


def first_format(model: Model) -> str:
    return "native" if model.has_tools else _without_tools(model)


def next_format(current: str, fault: FaultKind, model: Model) -> str | None:
    """What to change over to when the server refuses the current format."""
    if (current, fault) == ("native", "no_tools"):
        return _without_tools(model)
    return "xml" if (current, fault) == ("json", "no_schema") else None


def _without_tools(model: Model) -> str:
    return "json" if model.dialect else "xml"
