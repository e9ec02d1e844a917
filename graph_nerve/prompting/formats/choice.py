"""Choosing a call format by what the model can do."""

from graph_nerve.models.faults import FaultKind
from graph_nerve.models.model import Model
from graph_nerve.prompting.formats import constrained, native, xml
from graph_nerve.prompting.formats.base import CallFormat

FORMATS: dict[str, CallFormat] = {"native": native, "json": constrained, "xml": xml}


def first_format(model: Model) -> str:
    return "native" if model.has_tools else _choose_text_format(model)


def next_format(current: str, fault: FaultKind, model: Model) -> str | None:
    """Returns the format to fall back on when the server refuses the current one, if any."""
    if (current, fault) == ("native", "no_tools"):
        return _choose_text_format(model)
    return "xml" if (current, fault) == ("json", "no_schema") else None


def _choose_text_format(model: Model) -> str:
    return "json" if model.dialect else "xml"
